#!/bin/sh
# Slurm's Prolog. It takes the tests off the node's GPUs before the job starts.
# shellcheck source=deploy/slurm/settings.sh
. "${0%/*}/settings.sh"

# First, so that idle.sh lets no test start from here on. The GPUs are for the epilogs of jobs that share them.
mkdir -p "$GPUFARM_RUN/jobs" && echo "${SLURM_JOB_GPUS:-}" >"$GPUFARM_RUN/jobs/$SLURM_JOB_ID"
farmctl vacate
# Failing drains the node and requeues the job, which only a GPU that stays taken is worth.
[ $? -ne 1 ]
