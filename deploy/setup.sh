#!/usr/bin/env bash
# Installs what a Debian or Ubuntu machine lacks. Safe to repeat, and quick when nothing is missing.
#
#   setup.sh run       what building and running farmctl needs
#   setup.sh packages  the part of `test` that comes from apt
#   setup.sh test      what the tests and linters need; prints the flags to pass after `cargo test --`
#   setup.sh clusters  that, sshd, Slurm, and Kubernetes' API server
#   setup.sh fabric    that, and the tools that make networks and break them
#   setup.sh rdma      those, QEMU and Debian's kernel; prints the kernel's folder
#   setup.sh portable  what `make packages` needs; prints the start of its compiler's path
#   setup.sh portable-aarch64  the same for `make packages-aarch64`
#   setup.sh installs  what `make test-packages` needs, but for Docker
#   setup.sh deny      cargo-deny; prints its path
#   setup.sh python    the Python client's packages and linters; prints the folder of their programs
#
# System packages come from apt. The rest goes to a per-user folder, where gpufarm-testkit finds it.
set -euo pipefail

readonly tools=${GPUFARM_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/gpufarm/test-tools}

say() { echo "setup: $*" >&2; }

die() {
    say "$@"
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "there is no sudo here; run this as root, then try again: $*"
    fi
}

apt_install() {
    (($#)) || return 0
    have apt-get || die "this is not Debian or Ubuntu; install your system's equivalents of: $*"
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    as_root apt-get update -qq >&2 || say "some package lists could not be updated; trying those at hand"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

have_library() { [[ $(PATH=$PATH:/sbin:/usr/sbin ldconfig -p) == *"$1"* ]]; }

# A GPU's runtime counts only with its kernel driver's device node: a library alone runs nothing.
have_gpu_runtime() {
    if [[ -e /dev/nvidiactl || -e /dev/dxg ]]; then
        have_library libcuda.so || have nvidia-smi
    elif [[ -e /dev/kfd ]]; then
        have_library libamdhip64.so || [[ -d ${ROCM_PATH:-/opt/rocm}/lib ]]
    else
        return 1
    fi
}

# Runs `INSTALLER FOLDER PACKAGE...` unless FOLDER already holds exactly those packages.
# The stamp is written last, so an install that was interrupted starts over.
install_tool() {
    local installer=$1 folder=$tools/$2
    shift 2
    [[ -f $folder/.installed && $(<"$folder/.installed") == "$*" ]] && return
    say "installing $* into $folder"
    rm -rf "$folder"
    "$installer" "$folder" "$@" >&2
    echo "$*" >"$folder/.installed"
}

from_pypi() {
    local folder=$1
    shift
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --no-cache-dir --only-binary :all: "$@"
}

intel_opencl() {
    from_pypi "$@"
    # The wheel's own .icd file names a path that does not exist.
    echo "$1/lib/libintelocl.so" >"$1/intel.icd"
}

nvrtc() {
    from_pypi "$@"
    # Spares the tests from knowing Python's version.
    ln -sr "$1"/lib/python3*/site-packages/nvidia/cu13/lib "$1/cuda-lib"
}

nvml_headers() {
    from_pypi "$@"
    ln -sr "$1"/lib/python3*/site-packages/nvidia/cu13/include "$1/cuda-include"
}

# Unpacked instead of installed, which would start a service. Later releases have promtool apart.
prometheus() {
    local folder=$1 package packages=(prometheus)
    as_root apt-get update -qq || say "some package lists could not be updated; trying those at hand"
    [[ -z $(apt-cache madison promtool 2>/dev/null) ]] || packages+=(promtool)
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}")
    for package in "$folder"/*.deb; do
        dpkg-deb --extract "$package" "$folder"
        rm "$package"
    done
}

# Unpacked instead of installed, which would make it this machine's own.
debian_kernel() {
    local image
    image=$(apt-cache depends "$2" | grep -om1 'linux-image-[0-9].*') || die "apt has no $2: this needs Debian"
    mkdir -p "$1"
    (cd "$1" && apt-get download -qq -o APT::Sandbox::User=root "$image" && dpkg-deb --extract ./*.deb . && rm ./*.deb)
    [[ -e $1/lib ]] || ln -s usr/lib "$1/lib"
    PATH=$PATH:/sbin depmod --basedir "$1" "${image#linux-image-}"
}

conda_client() { type -P micromamba || type -P mamba || type -P conda; }

from_conda_forge() {
    local folder=$1
    shift
    "$(conda_client)" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
}

# Several checkouts share the folder.
lock_tools() {
    mkdir -p "$tools"
    exec 9>"$tools/.lock"
    flock 9
}

# The tests start servers of their own, so the package is kept from making and starting one.
postgresql() {
    ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || return 0
    local setting=/etc/postgresql-common/createcluster.d/gpufarm-tests.conf
    apt_install postgresql-common
    as_root mkdir -p "${setting%/*}"
    echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null
    apt_install postgresql
    as_root rm "$setting"
}

set_up_run() {
    local packages=()
    have cc || packages+=(gcc libc6-dev)
    have_library libOpenCL.so.1 || packages+=(ocl-icd-libopencl1)
    have_gpu_runtime || have_library libpocl.so || packages+=(pocl-opencl-icd)
    apt_install "${packages[@]}"
}

set_up_packages() {
    [[ $(uname -m) == x86_64 ]] || die "the tests need x86-64: Intel's OpenCL runtime and ROCm exist for no other"
    apt_install g++ shellcheck ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd libamdhip64-dev libfaketime openssl libgtest-dev libibverbs-dev
    have curl || apt_install curl
    have chromedriver || apt_install chromium chromium-driver fonts-dejavu-core
    postgresql
}

set_up_python() {
    local packages
    mapfile -t packages < <(grep -h == "$(dirname "$0")"/../proto/python/requirements*.txt)
    install_tool from_pypi python "${packages[@]}"
}

set_up_test() {
    set_up_packages
    lock_tools
    install_tool prometheus prometheus prometheus
    install_tool intel_opencl intel-opencl intel-opencl-rt==2026.2.1 intel-cmplr-lib-rt==2026.2.1
    install_tool nvrtc nvrtc nvidia-cuda-nvrtc==13.0.88
    install_tool nvml_headers nvml nvidia-nvml-dev==13.5.79
    set_up_python

    if conda_client >/dev/null; then
        install_tool from_conda_forge rocm hip-runtime-amd=6.3.3
        install_tool from_conda_forge grpcurl grpcurl
        echo --include-ignored
        [[ $EUID == 0 ]] || echo --skip other_users::
    elif [[ ${CI:-} == true ]]; then
        die "CI must run every test, and some need conda-forge: install micromamba, mamba or conda"
    else
        say "no micromamba, mamba or conda here: the tests that need ROCm 6 or grpcurl will be listed as ignored"
    fi
}

set_up_clusters() {
    set_up_test >/dev/null
    apt_install iproute2 munge openssh-client openssh-server slurmctld slurmd slurm-client
    conda_client >/dev/null || die "Kubernetes comes from conda-forge: install micromamba, mamba or conda"
    install_tool from_conda_forge kubernetes kubernetes-server kubernetes-client etcd
}

set_up_fabric() {
    set_up_packages
    apt_install iproute2 nftables iperf3 procps
}

set_up_rdma() {
    set_up_fabric
    apt_install qemu-system-x86 busybox-static cpio kmod ibverbs-providers perftest
    lock_tools
    install_tool debian_kernel kernel linux-image-amd64
    echo "$tools/kernel"
}

set_up_portable() {
    [[ $(uname -m) == x86_64 ]] || die "the packages are built on x86-64"
    apt_install binutils patchelf rpm
    conda_client >/dev/null || die "glibc 2.28 comes from conda-forge: install micromamba, mamba or conda"
    lock_tools
    if [[ $1 == aarch64 ]]; then
        apt_install qemu-user
        install_tool from_conda_forge glibc-2.28-aarch64 gcc_linux-aarch64=14 sysroot_linux-aarch64=2.28 rust=1.95.0 rust-src=1.95.0
        echo "$tools/glibc-2.28-aarch64/bin/aarch64-conda-linux-gnu"
    else
        install_tool from_conda_forge glibc-2.28 gcc_linux-64=14 sysroot_linux-64=2.28
        echo "$tools/glibc-2.28/bin/x86_64-conda-linux-gnu"
    fi
}

set_up_installs() {
    docker info >/dev/null || die "these tests need Docker, and its Compose tool"
    set_up_test >/dev/null
    apt_install debootstrap debian-archive-keyring
}

set_up_deny() {
    type -P cargo-deny && return
    conda_client >/dev/null || die "install micromamba, mamba or conda, or run: cargo install --locked cargo-deny"
    lock_tools
    install_tool from_conda_forge cargo-deny cargo-deny
    echo "$tools/cargo-deny/bin/cargo-deny"
}

case "$*" in
run) set_up_run ;;
packages) set_up_packages ;;
test) set_up_test ;;
clusters) set_up_clusters ;;
fabric) set_up_fabric ;;
rdma) set_up_rdma ;;
portable) set_up_portable x86_64 ;;
portable-aarch64) set_up_portable aarch64 ;;
installs) set_up_installs ;;
deny) set_up_deny ;;
python)
    lock_tools
    set_up_python
    echo "$tools/python/bin"
    ;;
*)
    echo "usage: $0 run|packages|test|clusters|fabric|rdma|portable|portable-aarch64|installs|deny|python" >&2
    exit 2
    ;;
esac
