#!/bin/sh
# Checks the format, lints and types of all Python source. `deploy/setup.sh python` installs the tools.
set -eu
cd "$(dirname "$0")"
stubs=$(mktemp -d)
trap 'rm -rf "$stubs"' EXIT
./generate.sh "$stubs"
ruff format --no-cache --check ./*.py
ruff check --no-cache ./*.py
MYPYPATH=$stubs mypy --strict --follow-imports silent --cache-dir /dev/null ./*.py

# PyTorch is not installed.
ruff format --no-cache --config ruff.toml --check ../../deploy/site-tests/*.py
ruff check --no-cache --config ruff.toml ../../deploy/site-tests/*.py
mypy --strict --ignore-missing-imports --cache-dir /dev/null ../../deploy/site-tests/*.py
