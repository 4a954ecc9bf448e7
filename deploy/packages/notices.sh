#!/usr/bin/env bash
# Prints the licences of the crates that farmctl is linked with, most of which ask to go with it.
set -euo pipefail
cd "$(dirname "$0")/../.."

sources=$(mktemp -d)
trap 'rm -rf "$sources"' EXIT
cargo vendor --locked --quiet --versioned-dirs "$sources" >/dev/null

# The project's own crates are those that are listed with a path.
cargo tree --locked -p farmctl --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p} {l}, {r}' |
    grep -v ' (/' | sort -u |
    while read -r name version terms; do
        printf '== %s %s: %s\n\n' "$name" "$version" "$terms"
        find "$sources/$name-${version#v}" -type f -regextype posix-extended \
            -iregex '.*/(licen[cs]e|copying|copyright|notice)[^/]*' -print0 | sort -z | xargs -0r awk 1
        echo
    done
