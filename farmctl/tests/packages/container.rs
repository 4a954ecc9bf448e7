//! Images that come from no registry, and containers that go when their test ends.

use super::*;

/// Debian, from debootstrap. It is kept for the next run.
pub fn base() -> &'static str {
    const TAG: &str = "gpufarm-base:bookworm";
    if sh(&format!("docker image inspect {TAG}")).code != Some(0) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root").display().to_string();
        build(&format!(
            "debootstrap --variant=minbase bookworm {root}
            tar -C {root} -c . | docker import - {TAG}"
        ));
    }
    TAG
}

/// The base, with what a host would have before gpufarm is installed, and what the .deb recommends.
pub fn host_image() -> &'static str {
    const TAG: &str = "gpufarm-test-host";
    build(&format!(
        "echo 'FROM {}
        RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
            --no-install-recommends systemd man-db rpm ocl-icd-libopencl1 pocl-opencl-icd \
            libibverbs1 ibverbs-providers' |
        docker build --quiet --tag {TAG} -",
        base()
    ));
    TAG
}

/// It has no network, and the packages in `/packages`.
pub struct Container(String);

impl Container {
    pub fn start(flags_image_and_command: &str) -> Self {
        let started = sh(&format!(
            "docker run --detach --network none --hostname head --add-host head:127.0.0.1 \
             --volume \"$PACKAGES:/packages:ro\" {flags_image_and_command}"
        ));
        Self(started.exits(0).stdout.trim().into())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Ended {
        let mut command = Command::new("docker");
        command.args(["exec", &self.0, "bash", "-euo", "pipefail", "-c", script]);
        Process::spawn(&mut command).wait()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.sh("journalctl --lines 40 --unit gpufarm-*").stdout);
        }
        sh(&format!("docker rm --force {}", self.0));
    }
}
