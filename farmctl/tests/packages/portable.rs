//! The one binary of all three packages, on glibc 2.28.

use gpufarm_testkit::tools;

use super::container::{Container, host_image};
use super::*;

#[test]
fn the_packages_hold_one_binary() {
    let host = Container::start(&format!("{} sleep infinity", host_image()));
    host.sh("cd /packages; sha256sum --check SHA256SUMS; cd /tmp
        dpkg-deb --extract /packages/*.deb deb
        mkdir rpm; rpm2archive - < /packages/*.rpm | tar -xz -C rpm
        tar -xf /packages/*.tar.gz --strip-components 1 -C /usr/local
        cmp deb/usr/bin/farmctl rpm/usr/bin/farmctl
        cmp deb/usr/bin/farmctl /usr/local/bin/farmctl
        systemd-sysusers; id gpufarm-agent
        systemd-analyze verify gpufarm-agent.service gpufarm-coordinator.service")
        .exits(0);
}

#[test]
fn the_build_refuses_a_binary_that_needs_more() {
    let ours = env!("CARGO_BIN_EXE_farmctl");
    sh(&format!("deploy/packages/check-binary.sh {ours}"))
        .exits(1)
        .says("GLIBC_2.34")
        .says("libgcc_s.so.1");
}

/// The image holds glibc and farmctl, and nothing else. The runtime is Intel's, which is built for
/// that glibc too.
#[test]
fn the_tarball_runs_on_glibc_2_28_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (root, toolchain) = (folder.path().display(), tools::portable_toolchain());
    let (toolchain, runtime) = (toolchain.display(), tools::intel_opencl());
    build(&format!(
        "cd {root}; mkdir -p tmp usr/local etc/OpenCL/vendors
        cp -a {toolchain}/*/sysroot/lib64 .
        tar -xf \"$PACKAGES\"/*.tar.gz --strip-components 1 -C usr/local
        echo /runtime/libintelocl.so > etc/OpenCL/vendors/intel.icd
        tar -c . | docker import - gpufarm-test-glibc"
    ));
    let run = |words: &str| sh(&format!("docker run --rm --network none {words}"));
    run("gpufarm-test-glibc /lib64/libc.so.6").says("version 2.28");
    run("gpufarm-test-glibc farmctl suites").exits(0);
    run(&format!(
        "--volume {}:/runtime:ro --volume {toolchain}/lib:/c++:ro \
         --env LD_LIBRARY_PATH=/runtime:/c++ gpufarm-test-glibc farmctl run --include-cpu {CASES}",
        runtime.display()
    ))
    .exits(0)
    .says("3 pass");
    sh("docker rmi gpufarm-test-glibc").exits(0);
}
