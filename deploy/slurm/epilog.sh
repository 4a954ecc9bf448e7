#!/bin/sh
# Slurm's Epilog. It tests the GPUs of the job that has ended, and no others.
# shellcheck source=deploy/slurm/settings.sh
. "${0%/*}/settings.sh"

status=0
if [ -n "${SLURM_JOB_GPUS:-}" ]; then
    # Slurm's masks would renumber the GPUs.
    unset CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    mkdir -p "$GPUFARM_RUN"
    found=$(farmctl check --log-cursor "$GPUFARM_RUN/log-cursor" --active --assume-idle \
        --profile "$GPUFARM_PROFILE" --boards "$SLURM_JOB_GPUS" 2>&1)
    status=$?
    # Slurm drops what an epilog prints, and gives only "Epilog error" as its reason.
    [ $status -eq 0 ] || printf '%s\n' "$found" >"$GPUFARM_RUN/epilog-exit-$status.log"
    # If the node has a reason already, Slurm drops this one too. So health-check.sh is told.
    [ $status -ne 1 ] || printf '%s\n' "$found" | grep -m 1 '^\[' >"$GPUFARM_RUN/pending-reason"
fi
rm -f "$GPUFARM_RUN/jobs/$SLURM_JOB_ID"
# Failing drains the node, which the tool's own trouble must not.
[ $status -ne 1 ]
