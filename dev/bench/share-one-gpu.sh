#!/usr/bin/env bash
# Runs real NCCL between four agents that share this node's one NVIDIA GPU, over sockets on loopback.
# It times the checked all-reduce beside a plain loop, and then kills an agent in mid-collective.
# Needs nvcc, NCCL's header and python3.
#
#   dev/bench/share-one-gpu.sh [PATH/TO/farmctl]
set -euo pipefail

farmctl=$(realpath "${1:-target/release/farmctl}")
baseline=$(realpath "$(dirname "$0")/baselines/all_reduce.cu")
work=$(mktemp -d)
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT
cd "$work"

await() {
    for _ in $(seq 600); do
        grep -soEm1 "$1" "$2" && return
        sleep 0.1
    done
    cat "$2" >&2
    return 1
}

# Prints a Python expression of `it`, which is the JSON on standard input.
pick() { python3 -c "import json, sys; it = json.load(sys.stdin); print($1)"; }

# A device's lock is an abstract socket. This gives each agent's locks names of their own.
cc -shared -fPIC -o own-locks.so -x c - <<'END'
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int socket, const char *address, unsigned length) {
    char own[256];
    memcpy(own, address, length);
    if (length > 11 && memcmp(own + 2, "\0gpufarm/", 9) == 0) own[3] = *getenv("NCCL_HOSTID");
    return syscall(SYS_bind, socket, own, length);
}
END
nvcc -O2 -o plain "$baseline" -lnccl
mkdir -p system/sys/class/net/lo
echo 1 >system/sys/class/net/lo/carrier
export NCCL_SOCKET_IFNAME=lo

"$farmctl" coordinator --listen 127.0.0.1:0 --data coordinator --lease 5s 2>coordinator.log &
started+=($!)
FARM_COORDINATOR=$(await 'http://[0-9.:]+' coordinator.log)
export FARM_COORDINATOR
for node in 1 2 3 4; do
    NCCL_HOSTID=$node LD_PRELOAD=$work/own-locks.so FARM_SYSTEM_ROOT=$work/system FARM_LOG=debug \
        "$farmctl" agent --name "n$node" --data "n$node" --port lo 2>"n$node.log" &
    started+=($!)
    await 'connected to' "n$node.log" >/dev/null
done

submit=("$farmctl" submit --suite fabric/collective/inter-node --force --detach --format json)
for _ in 1 2 3 4 5; do
    run=$("${submit[@]}" --nodes 'n[1-3]' | pick 'it["run"]')
    "$farmctl" watch "$run"
    ours=$("$farmctl" results "$run" --format json | pick 'min(r["metrics"]["all_reduce_bytes_per_second"] for r in it)')
    awk -v ours="$ours" -v plain="$(./plain 3)" \
        'BEGIN { printf "all-reduce %.3f GB/s, plain loop %.3f GB/s: %.2fx\n", ours / 1e9, plain / 1e9, ours / plain }'
done

run=$("${submit[@]}" --param samples=20 --deadline 90s | pick 'it["run"]')
await 'Announced' n4.log >/dev/null
sleep 5
kill -KILL "${started[4]}"
"$farmctl" watch "$run" || true
counts=$("$farmctl" status "$run" --format json | pick '{k: n for k, n in it["counts"].items() if n}' || true)
[[ $counts == "{'pass': 3, 'not_run': 1}" ]]
echo "share-one-gpu: passed"
