#!/bin/sh
# Slurm's HealthCheckProgram. It reads telemetry alone, so it may run beside jobs.
# shellcheck source=deploy/slurm/settings.sh
. "${0%/*}/settings.sh"

mkdir -p "$GPUFARM_RUN"
# A line of the kernel's log is reported only once, so its reason is kept until it has drained the node.
pending=$GPUFARM_RUN/pending-reason
found=$(farmctl check --log-cursor "$GPUFARM_RUN/log-cursor")
# Any other status is the tool's own trouble, and says nothing of the node.
if [ $? -eq 1 ]; then
    reason=$(printf '%s\n' "$found" | head -n 1)
    [ -s "$pending" ] || printf '%s\n' "$reason" >"$pending"
elif [ -s "$pending" ]; then
    reason=$(cat "$pending")
else
    exit 0
fi

held=$(sinfo --all --noheader --Node --nodes "$SLURMD_NODENAME" --format %E | head -n 1)
case $held in
"")
    complaint="sinfo gave no answer, so the node cannot be drained: check PATH in settings.sh. $reason"
    # Slurm drops what this script prints.
    logger -t gpufarm -p daemon.err -- "$complaint"
    echo "$complaint" >&2
    exit 1
    ;;
none) scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="farmctl check: $reason" || exit ;;
# These have seen to it. The coordinator reads the same log, and resumes no node that has a fault.
"farmctl check: "* | "Epilog error"* | "gpufarm: "*) ;;
# Somebody else has drained the node, and keeps their reason.
*) exit 0 ;;
esac
rm -f "$pending"
