#!/bin/sh
# Slurm's Epilog. It tests the GPUs of the job that has ended, and no others.
# shellcheck source=deploy/slurm/settings.sh
. "${0%/*}/settings.sh"

# The device file of each of Slurm's GPUs, in the order of its numbers. A MIG instance has several.
slurms_files() {
    list=$GPUFARM_RUN/device-files
    if [ ! -s "$list" ]; then
        timeout 30 slurmd -G -N "${SLURMD_NODENAME:-}" 2>&1 |
            sed -n 's/.*Gres Name=gpu .* File=\([^ ]*\).*/\1/p' >"$list.$$"
        mv "$list.$$" "$list"
    fi
    cat "$list"
}

# The job's GPUs, less those that another job still has a share of.
own_gpus() {
    others=$(find "$GPUFARM_RUN/jobs" -type f ! -name "$SLURM_JOB_ID" -exec cat {} + 2>/dev/null | tr , '\n')
    files=$(slurms_files)
    for number in $(echo "$SLURM_JOB_GPUS" | tr , ' '); do
        echo "$others" | grep -qx "$number" && continue
        file=$(echo "$files" | sed -n "$((number + 1))p")
        case $file in
        *nvidia-caps*) ;;
        # Without Slurm's word, farmctl takes the number for a place among the device files.
        *) echo "${file:-$number}" ;;
        esac
    done | paste -s -d , -
}

status=0
mkdir -p "$GPUFARM_RUN"
if [ -n "${SLURM_JOB_GPUS:-}" ]; then
    # Slurm's masks would renumber the GPUs.
    unset CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    gpus=$(own_gpus)
    set --
    [ -z "$gpus" ] || set -- --active --assume-idle --profile "$GPUFARM_PROFILE" --device-files "$gpus"
    found=$(farmctl check --log-cursor "$GPUFARM_RUN/log-cursor" "$@" 2>&1)
    status=$?
    # Slurm drops what an epilog prints, and gives only "Epilog error" as its reason.
    [ $status -eq 0 ] || printf '%s\n' "$found" >"$GPUFARM_RUN/epilog-exit-$status.log"
    # If the node has a reason already, Slurm drops this one too. So health-check.sh is told.
    [ $status -ne 1 ] || printf '%s\n' "$found" | grep -m 1 '^\[' >"$GPUFARM_RUN/pending-reason"
fi
rm -f "$GPUFARM_RUN/jobs/$SLURM_JOB_ID"
# Failing drains the node, which the tool's own trouble must not.
[ $status -ne 1 ]
