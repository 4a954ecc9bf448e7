#!/bin/sh
# The coordinator's on_change command, for Slurm. It needs a user who may update nodes.
# It exits with 75 where it has changed nothing.
# shellcheck source=deploy/slurm/settings.sh
. "${0%/*}/settings.sh"
action=$1 node=$2 reason=$4
[ "$action" = note ] && exit 0

# It has a line for each partition, and none for a node that Slurm does not know.
held=$(sinfo --all --noheader --Node --nodes "$node" --format %E | head -n 1)
case "$action/$held" in
*/)
    echo "Slurm does not answer, or does not know $node" >&2
    exit 75
    ;;
drain/none) exec scontrol update NodeName="$node" State=DRAIN Reason="gpufarm: $reason" ;;
"drain/gpufarm: "*) ;;
drain/*)
    # Failing has the coordinator ask again, so the node is drained if that hold is lifted.
    echo "somebody else has taken $node out of service" >&2
    exit 75
    ;;
# Unlike RESUME, this does not also bring up a node that is down.
"resume/gpufarm: "*) exec scontrol update NodeName="$node" State=UNDRAIN ;;
esac
