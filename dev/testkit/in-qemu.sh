#!/usr/bin/env bash
# Runs a command under Debian's kernel in QEMU, which has Soft-RoCE. The guest sees this machine's
# files, and what it writes is thrown away. It has no network beyond itself, and needs no KVM.
set -euo pipefail

kernel=$("$(dirname "$0")/../../deploy/setup.sh" rdma)
release=$(basename "$kernel"/lib/modules/*)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/root/{bin,host,changes,merged}

cp "$(type -P busybox)" "$work/root/bin"
modules=(virtio_pci 9pnet_virtio 9p overlay veth bridge crc32_generic rdma_rxe ib_uverbs)
PATH=$PATH:/sbin modprobe --all --dirname "$kernel" --set-version "$release" --show-depends "${modules[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
        cp "$module" "$work/root"
        echo "insmod /${module##*/}"
    done >"$work/modules"

cat >"$work/root/init" <<END
#!/bin/busybox sh
/bin/busybox --install /bin
$(<"$work/modules")
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t tmpfs none /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work none /merged
mount -t proc none /merged/proc
mount -t sysfs none /merged/sys
mount -t devtmpfs none /merged/dev
mount -t tmpfs none /merged/tmp
ip link set lo up
cp /command /merged/tmp
chroot /merged /bin/bash /tmp/command
echo "guest exit: \$?"
poweroff -f
END
chmod +x "$work/root/init"
{
    declare -p PATH HOME
    printf 'ulimit -l unlimited; cd %q && exec' "$PWD"
    printf ' %q' "$@"
} >"$work/root/command"
(cd "$work/root" && find . | cpio --create --format newc --quiet) >"$work/initrd"

timeout 20m qemu-system-x86_64 -cpu max -smp 2 -m 4G -nographic -no-reboot -nic none \
    -kernel "$kernel/boot/vmlinuz-$release" -initrd "$work/initrd" -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$work/log"
grep -q '^guest exit: 0' "$work/log"
