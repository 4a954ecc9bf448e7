#!/bin/sh
# Writes the package gpufarm.v1, with its types, into the given folder or beside this script.
set -eu
here=$(dirname "$0")
out=${1:-$here}
python3 -m grpc_tools.protoc --proto_path "$here/../wire" "$here"/../wire/gpufarm/v1/*.proto \
    --python_out "$out" --grpc_python_out "$out" --mypy_out "quiet:$out" --mypy_grpc_out "quiet:$out"
