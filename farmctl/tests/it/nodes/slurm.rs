//! The shipped Slurm scripts, called as Slurm calls them. `make test-clusters` has Slurm itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use gpufarm_testkit::{NvidiaNode, NvidiaSystem, Process, StandInFault};

use super::*;

struct Node {
    farm: Farm,
    system: NvidiaSystem,
}

impl Node {
    /// Four GPUs, of which the second by address has a bad matrix unit, and is /dev/nvidia0.
    fn new() -> Self {
        let farm = Farm::idle(FARMCTL);
        let system = NvidiaSystem::new(&farm, ".", NvidiaNode::HgxH100Four);
        system.answer(0, "nvmlDeviceGetMinorNumber", "0 1");
        system.answer(1, "nvmlDeviceGetMinorNumber", "0 0");
        let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/slurm");
        for script in ["epilog.sh", "prolog.sh", "health-check.sh", "settings.sh"] {
            fs::copy(shipped.join(script), farm.folder().join(script)).unwrap();
        }
        let settings = fs::read_to_string(shipped.join("settings.sh")).unwrap();
        let (programs, root) =
            (Path::new(FARMCTL).parent().unwrap().display(), farm.folder().display());
        let cache = gpufarm_testkit::shared_cache();
        let own =
            format!("PATH={root}/bin:{programs}:$PATH GPUFARM_RUN=run GPUFARM_PROFILE=one.toml");
        fs::write(
            farm.folder().join("settings.sh"),
            format!("{settings}\nexport {own} XDG_CACHE_HOME={cache:?}"),
        )
        .unwrap();
        farm.write("one.toml", "[[cases]]\nmatch = 'compute/exact/bf16'\nparams.time = '0s'");
        let node = Self { farm, system };
        node.install("slurmd", "exit 1");
        node
    }

    fn install(&self, program: &str, script: &str) {
        self.farm.write(&format!("bin/{program}"), &format!("#!/bin/sh\n{script}"));
        let path = self.farm.folder().join("bin").join(program);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn call(&self, script: &str, job: u32, gpus: &str) -> Ended {
        let sick = StandInFault::BadMatrixUnit { device: 1, unit: 2 };
        let farmctl = self.farm.command(&Runtimes::faulty_hip_stand_in(4, [sick]).with_nvml(), "");
        let mut command = Command::new("sh");
        command.arg(format!("./{script}")).current_dir(self.farm.folder());
        command.envs(farmctl.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
            .env("SLURM_JOB_ID", job.to_string())
            .env("SLURM_JOB_GPUS", gpus)
            .env("SLURMD_NODENAME", "n1");
        Process::spawn(&mut command).wait()
    }

    /// Notes a job as the prolog does, without stopping other tests' workers.
    fn start_job(&self, job: u32, gpus: &str) {
        self.install("farmctl", "");
        self.call("prolog.sh", job, gpus).exits(0);
        fs::remove_file(self.farm.folder().join("bin/farmctl")).unwrap();
    }
}

#[test]
fn the_epilog_finds_the_jobs_gpu_by_its_device_file() {
    let node = Node::new();
    node.call("epilog.sh", 1, "1").exits(0);
    node.call("epilog.sh", 2, "0").exits(1);

    // With AutoDetect, Slurm numbers the GPUs by their addresses, and says so.
    let line = |minor| {
        format!(
            "echo 'slurmd: Gres Name=gpu Type=h100 Count=1 Index={minor} ID=7696487 File=/dev/nvidia{minor} Cores=0-55' >&2\n"
        )
    };
    node.install("slurmd", &[1, 0, 2, 3].map(line).concat());
    node.call("epilog.sh", 3, "0").exits(0);
    node.call("epilog.sh", 4, "1").exits(1);
}

#[test]
fn the_epilog_leaves_alone_a_gpu_that_is_shared_or_in_mig_mode() {
    let node = Node::new();
    node.start_job(1, "0");
    node.start_job(2, "0,1");
    node.call("epilog.sh", 2, "0,1").exits(0);
    node.call("epilog.sh", 1, "0").exits(1);

    // The number is now an instance's, and no board's.
    node.system.answer(3, "nvmlDeviceGetMigMode", "0 1 1");
    node.call("epilog.sh", 3, "0").exits(0);
    assert!(
        fs::read_to_string(node.farm.folder().join("run/epilog-exit-3.log"))
            .unwrap()
            .contains("MIG")
    );
}

#[test]
fn the_health_check_complains_if_it_cannot_reach_slurm() {
    let node = Node::new();
    node.system.answer(2, "field 230 0", "0 2");
    node.install("sinfo", "exit 127");
    node.install("logger", "");
    node.call("health-check.sh", 0, "").exits(1).says("cannot be drained").says("needs_reboot");
}
