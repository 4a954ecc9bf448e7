#!/usr/bin/env bash
# Fails unless a program needs nothing but glibc 2.28, which is RHEL 8's.
set -euo pipefail
export LC_ALL=C

needs=$(readelf --wide --dynamic --version-info "$1")
excess=$(
    sed -nE -e 's/.*\((NEEDED|RPATH|RUNPATH)\).*\[(.*)\]$/\2/p' -e 's/.* Name: ([^ ]+) .*/\1/p' <<<"$needs" |
        sed -E -e '/^(lib(c|dl|m|pthread|rt|util)|ld-linux-(x86-64|aarch64))\.so\.[0-9]$/d' \
            -e '/^GLIBC_2\.(1?[0-9]|2[0-8])(\.[0-9]+)?$/d' | sort -u | xargs
)
if [[ -n $excess ]]; then
    echo "$1 needs more than glibc 2.28: $excess" >&2
    exit 1
fi
