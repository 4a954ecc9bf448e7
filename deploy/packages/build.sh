#!/usr/bin/env bash
# Builds one portable farmctl, and of it a .deb, an RPM and a tarball.
#
#   build.sh          for x86-64, in target/packages
#   build.sh aarch64  for Grace nodes, in target/packages-aarch64
set -euo pipefail
cd "$(dirname "$0")/../.."
umask 022

readonly arch=${1:-x86_64}
case $arch in
x86_64) readonly suffix='' deb_arch=amd64 ;;
aarch64) readonly suffix=-aarch64 deb_arch=arm64 ;;
*)
    echo "usage: $0 [x86_64|aarch64]" >&2
    exit 2
    ;;
esac
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")/portable$suffix
tools=$(deploy/setup.sh "portable$suffix")
readonly target tools out=$PWD/target/packages$suffix binary=$target/farmctl
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

compile() (
    triple=$arch-unknown-linux-gnu flags=()
    if [[ $arch == aarch64 ]]; then
        # conda-forge has no standard library for this target and version, so its Rust builds one.
        export PATH=${tools%/*}:$PATH RUSTC_BOOTSTRAP=1
        flags=(-Z build-std)
    fi
    # Rust asks for libgcc_s, to unwind. Finding this first, the linker puts that code in the binary.
    mkdir -p "$target/unwinder"
    ln -sf "$("$tools-gcc" -print-file-name=libgcc_eh.a)" "$target/unwinder/libgcc_s.a"
    name=${triple//-/_}
    export "CC_$name=$tools-gcc" "AR_$name=$tools-ar" "CARGO_TARGET_${name^^}_LINKER=$tools-gcc"
    cargo rustc --release --locked -p farmctl --bin farmctl --target "$triple" --target-dir "$target" \
        "${flags[@]}" -- -L "$target/unwinder"
    # That compiler tells each program to look for libraries in its own folder.
    patchelf --remove-rpath --output "$binary" "$target/$triple/release/farmctl"
    chmod 755 "$binary"
    deploy/packages/check-binary.sh "$binary"
)

farmctl() {
    local emulator=()
    [[ $arch == x86_64 ]] || emulator=("qemu-$arch" -L "$("$tools-gcc" -print-sysroot)")
    "${emulator[@]}" "$binary" --config /dev/null "$@"
}

# Writes standard input to a file, whatever the checkout's modes are.
put() { install -D -m "${2:-644}" /dev/stdin "$1"; }

# What all three hold: programs and documents under PREFIX, and settings under ETC.
lay_out() {
    local prefix=$1 etc=$2/gpufarm file
    put "$prefix/bin/farmctl" 755 <"$binary"
    install -D -m 644 -t "$prefix/lib/systemd/system" deploy/systemd/*.service
    put "$prefix/lib/sysusers.d/gpufarm.conf" <deploy/systemd/sysusers.conf

    put "$etc/config.toml" <deploy/packages/config.toml
    install -D -t "$etc/slurm" deploy/slurm/*.sh
    chmod 644 "$etc/slurm/settings.sh"
    mkdir "$etc/site-tests"

    farmctl man-pages "$prefix/share/man/man1"
    gzip -9n "$prefix"/share/man/man1/*
    farmctl completions bash | put "$prefix/share/bash-completion/completions/farmctl"
    farmctl completions fish | put "$prefix/share/fish/vendor_completions.d/farmctl.fish"
    farmctl completions zsh | put "$prefix/share/zsh/site-functions/_farmctl"

    for file in deploy/{kubernetes,prometheus,site-tests}/*; do
        put "$prefix/share/gpufarm/${file#deploy/}" <"$file"
    done
    chmod 755 "$prefix"/share/gpufarm/*/*.sh
    for file in README.md LICENSE-* CONTRIBUTING.md CHANGELOG.md docs/*/*; do
        put "$prefix/share/doc/gpufarm/$file" <"$file"
    done
    put "$prefix/share/doc/gpufarm/THIRD-PARTY.txt.gz" <"$work/notices.gz"
}

make_deb() {
    local tree=$work/deb control
    lay_out "$tree/usr" "$tree/etc"
    # Debian's zsh looks here.
    mv "$tree"/usr/share/zsh/{site-functions,vendor-completions}
    cat LICENSE-* >"$tree/usr/share/doc/gpufarm/copyright"

    control=$(<deploy/packages/deb/control)
    control=${control/@VERSION@/$version}
    control=${control/@ARCH@/$deb_arch}
    control=${control/@SIZE@/$(du -sk "$tree" | cut -f 1)}
    put "$tree/DEBIAN/control" <<<"${control/@MAINTAINER@/"${MAINTAINER:-gpufarm}"}"
    install -t "$tree/DEBIAN" deploy/packages/deb/{postinst,prerm,postrm}
    find "$tree/etc" -type f -printf '/etc/%P\n' | sort >"$tree/DEBIAN/conffiles"
    (cd "$tree" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
    # Older dpkgs cannot read zstd, which is Ubuntu's default.
    dpkg-deb --root-owner-group -Zgzip --build "$tree" "$out/gpufarm_${version}_$deb_arch.deb" >/dev/null
}

make_rpm() {
    lay_out "$work/rpm/usr" "$work/rpm/etc"
    rpmbuild -bb --quiet --target "$arch" --define "farm_version $version" --define "farm_tree $work/rpm" \
        --define "_topdir $work/rpmbuild" --define "_dbpath $work/rpmdb" deploy/packages/gpufarm.spec
    mv "$work"/rpmbuild/RPMS/*/*.rpm "$out"
}

# Laid out for /usr/local.
make_tarball() {
    local name=gpufarm-$version-$arch
    lay_out "$work/$name" "$work/$name/etc"
    sed -i 's|/usr/bin/farmctl|/usr/local/bin/farmctl|' "$work/$name"/lib/systemd/system/*
    tar -czf "$out/$name.tar.gz" --owner 0 --group 0 --sort name -C "$work" "$name"
}

compile
version=$(farmctl --version | cut -d ' ' -f 2)
deploy/packages/notices.sh | gzip -9n >"$work/notices.gz"
rm -rf "$out"
mkdir -p "$out"
make_deb
make_rpm
make_tarball
(cd "$out" && sha256sum gpufarm* | tee SHA256SUMS)
