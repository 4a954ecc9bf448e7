#!/usr/bin/env bash
# Runs `devices` and `check` of the aarch64 tarball under qemu-user, on a made-up board.
#
# farmctl starts itself as its workers, so the kernel must know the emulator. That is registered in a
# user namespace, which needs Linux 6.7 and leaves the machine as it was.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${1:-} != inside ]]; then
    QEMU_LD_PREFIX=$("$(deploy/setup.sh portable-aarch64)-gcc" -print-sysroot)
    export QEMU_LD_PREFIX
    exec unshare --user --map-root-user --mount "deploy/packages/${0##*/}" inside
fi

work=$(mktemp -d)
trap 'umount "$work/binfmt"; rm -rf "$work"' EXIT
mkdir "$work/binfmt"
mount -t binfmt_misc none "$work/binfmt"
# An ELF file's machine is at offset 18.
printf ':aarch64:M:18:\\xb7\\x00::%s:' "$(command -v qemu-aarch64)" >"$work/binfmt/register"
tar -xzf target/packages-aarch64/gpufarm-*-aarch64.tar.gz -C "$work" --strip-components 1

export FARM_SYSTEM_ROOT=$work/system FARM_CONFIG=/dev/null
board=$FARM_SYSTEM_ROOT/sys/class/drm/card0/device
mkdir -p "$board"/{ras,hwmon/hwmon0}
printf 'DRIVER=amdgpu\nPCI_SLOT_NAME=0009:01:00.0\n' >"$board/uevent"
echo 1234abcd >"$board/unique_id"
echo junction >"$board/hwmon/hwmon0/temp2_label"
echo 45000 >"$board/hwmon/hwmon0/temp2_input"

# Fails unless farmctl, with the arguments after the first two, exits so and says that.
expect() {
    local status=0 said
    said=$("$work/bin/farmctl" "${@:3}" 2>&1) || status=$?
    if [[ $status != "$1" || $said != *"$2"* ]]; then
        printf 'farmctl %s exited with %s, and said:\n%s\n' "${*:3}" "$status" "$said" >&2
        exit 1
    fi
}

printf 'ue: 0\nce: 0\n' >"$board/ras/umc_err_count"
expect 3 0009:01:00.0 devices
expect 0 'check: pass (1 GPU)' check --strict --gpus 1
printf 'ue: 1\nce: 0\n' >"$board/ras/umc_err_count"
expect 1 uncorrectable_error check
echo "devices and check work on aarch64, under qemu-user"
