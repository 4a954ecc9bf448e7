#!/usr/bin/env bash
# compile.sh FOLDER: builds FOLDER/source.cpp, a HIP program, into the shared library FOLDER/code.
set -euo pipefail
here=$(dirname "$0")
cd "$1"

# Only the preprocessor knows which kernels there are, and their launch bounds.
kernel='__global__\s+void\s+\K(__launch_bounds__\s*(\((?:[^()]|(?2))*\))\s*)?\w+'
exports=$(g++ -E -P -D__gfx90a__ source.cpp | tr '\n' ' ' | grep -oP "$kernel" |
    sed -E 's/^__launch_bounds__\s*(\(.*\))\s*(\w+)$/EXPORT_KERNEL(\2, \1)/; t
            s/.*/EXPORT_KERNEL(&, stand_in::largest_group)/')
printf '\n%s\n' "$exports" >>source.cpp

g++ -std=c++20 -O1 -march=native -ffp-contract=off -fno-strict-aliasing -w \
    -shared -fPIC -fvisibility=hidden -D__gfx90a__ -include "$here/builtins.h" -include "$here/printf.h" source.cpp -o code
