#!/usr/bin/env bash
# Builds one portable farmctl, and of it a .deb, an RPM and a tarball, in target/packages.
set -euo pipefail
cd "$(dirname "$0")/../.."
umask 022

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
readonly target out=$PWD/target/packages binary=$target/portable/farmctl
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

compile() {
    local tools
    tools=$(deploy/setup.sh portable)
    # Rust asks for libgcc_s, to unwind. Finding this first, the linker puts that code in the binary.
    mkdir -p "$target/portable/unwinder"
    ln -sf "$("$tools-gcc" -print-file-name=libgcc_eh.a)" "$target/portable/unwinder/libgcc_s.a"
    CC=$tools-gcc AR=$tools-ar CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$tools-gcc \
        cargo rustc --release --locked -p farmctl --bin farmctl --target-dir "$target/portable" \
        -- -L "$target/portable/unwinder"
    # That compiler tells each program to look for libraries in its own folder.
    patchelf --remove-rpath --output "$binary" "$target/portable/release/farmctl"
    chmod 755 "$binary"
    deploy/packages/check-binary.sh "$binary"
}

farmctl() { "$binary" --config /dev/null "$@"; }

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
    for file in README.md LICENSE-* docs/*.md docs/images/*; do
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
    control=${control/@SIZE@/$(du -sk "$tree" | cut -f 1)}
    put "$tree/DEBIAN/control" <<<"${control/@MAINTAINER@/"${MAINTAINER:-gpufarm}"}"
    install -t "$tree/DEBIAN" deploy/packages/deb/{postinst,prerm,postrm}
    find "$tree/etc" -type f -printf '/etc/%P\n' | sort >"$tree/DEBIAN/conffiles"
    (cd "$tree" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
    # Older dpkgs cannot read zstd, which is Ubuntu's default.
    dpkg-deb --root-owner-group -Zgzip --build "$tree" "$out/gpufarm_${version}_amd64.deb" >/dev/null
}

make_rpm() {
    lay_out "$work/rpm/usr" "$work/rpm/etc"
    rpmbuild -bb --quiet --define "farm_version $version" --define "farm_tree $work/rpm" \
        --define "_topdir $work/rpmbuild" --define "_dbpath $work/rpmdb" deploy/packages/gpufarm.spec
    mv "$work"/rpmbuild/RPMS/*/*.rpm "$out"
}

# Laid out for /usr/local.
make_tarball() {
    local name=gpufarm-$version-x86_64
    lay_out "$work/$name" "$work/$name/etc"
    sed -i 's|/usr/bin/farmctl|/usr/local/bin/farmctl|' "$work/$name"/lib/systemd/system/*
    tar -czf "$out/$name.tar.gz" --owner 0 --group 0 --sort name -C "$work" "$name"
}

compile
version=$("$binary" --version | cut -d ' ' -f 2)
deploy/packages/notices.sh | gzip -9n >"$work/notices.gz"
rm -rf "$out"
mkdir -p "$out"
make_deb
make_rpm
make_tarball
(cd "$out" && sha256sum gpufarm* | tee SHA256SUMS)
