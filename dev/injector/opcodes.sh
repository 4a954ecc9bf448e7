#!/usr/bin/env bash
# opcodes.sh COMMAND...: lists the kinds of instruction that a command executes on an NVIDIA GPU,
# control flow aside. Needs Nsight Compute; NCU_FLAGS adds to its options.
#
# A kind is an opcode, with its function or its number format where that chooses other circuits.
set -euo pipefail
counts=$(mktemp)
trap 'rm -f "$counts"' EXIT
read -ra flags <<<"${NCU_FLAGS:-}"
ncu "${flags[@]}" --clock-control none --cache-control none --csv --log-file "$counts" \
    --metrics sass__inst_executed_per_opcode_with_modifier_all --print-metric-instances details "$@" >&2

grep -oP '[A-Z][A-Za-z0-9_.]*(?=: [1-9])' "$counts" |
    sed -E 's/^(MUFU\.[A-Z0-9]+).*/\1/; t
            s/^(F2FP)\.(SATFINITE\.)?(RELU\.)?([A-Z0-9]+).*/\1.\4/; t
            s/^(H[A-Z0-9]+).*\.(BF16|TF32).*/\1.\2/; t
            s/\..*//' |
    grep -vxE 'BRA|BRX|BSSY|BSYNC|BREAK|CALL|RET|EXIT|NOP|WARPSYNC|YIELD|NANOSLEEP|ENDCOLLECTIVE' | LC_ALL=C sort -u
