#!/bin/sh
# Checks the client's format, lints and types. `deploy/setup.sh python` installs the tools.
set -eu
cd "$(dirname "$0")"
stubs=$(mktemp -d)
trap 'rm -rf "$stubs"' EXIT
./generate.sh "$stubs"
ruff format --no-cache --check ./*.py
ruff check --no-cache ./*.py
MYPYPATH=$stubs mypy --strict --follow-imports silent --cache-dir /dev/null ./*.py
