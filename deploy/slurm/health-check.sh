#!/bin/sh
# Slurm's HealthCheckProgram. It reads telemetry alone, so it may run beside jobs.
# shellcheck source=deploy/slurm/settings.sh
. "${0%/*}/settings.sh"

mkdir -p "$GPUFARM_RUN"
found=$(farmctl check --log-cursor "$GPUFARM_RUN/log-cursor")
# Any other status is the tool's own trouble, and says nothing of the node.
[ $? -eq 1 ] || exit 0

# Whoever has drained the node already keeps their reason.
[ "$(sinfo --all --noheader --Node --nodes "$SLURMD_NODENAME" --format %E | head -n 1)" = none ] || exit 0
reason=$(printf '%s\n' "$found" | head -n 1)
exec scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="farmctl check: $reason"
