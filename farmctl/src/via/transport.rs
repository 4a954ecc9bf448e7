//! The command that gets a shell on a node.

use std::process::Stdio;

use clap::ValueEnum;
use gpufarm_model::NodeName;
use tokio::process::Command;

const SSH_OPTIONS: [&str; 4] =
    ["BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "ClearAllForwardings=yes"];
/// Every resource of the job on that node, whatever other steps use.
const SRUN_FLAGS: [&str; 8] = [
    "--nodes=1",
    "--ntasks=1",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--mpi=none",
    "--job-name=gpufarm",
    "--quiet",
];
/// What srun would take over from the job, and what does not fit a step of one task on one node.
const JOB_SHAPE: [&str; 7] = [
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_LABELIO",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Transport {
    /// Logs in to each of --nodes, with your keys and your ssh config
    Ssh,
    /// Starts a step on each node of the Slurm allocation that this runs in
    Srun,
}

impl Transport {
    pub fn program(self) -> &'static str {
        match self {
            Self::Ssh => "ssh",
            Self::Srun => "srun",
        }
    }

    /// The user's `arguments` win over ours. In ssh the first value does, and in srun the last.
    pub fn shell_on(self, node: &NodeName, arguments: &[String]) -> Command {
        let mut command = gpufarm_command::without_secrets(self.program());
        match self {
            Self::Ssh => {
                command.args(arguments).args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
                command.args(["-T", "-a", "-x", "--", node.as_str()])
            }
            Self::Srun => {
                command.args(SRUN_FLAGS).args(arguments).arg(format!("--nodelist={node}"))
            }
        };
        for name in JOB_SHAPE {
            command.env_remove(name);
        }
        // In a group of its own, so that Ctrl-C leaves it to us to end the run in order.
        command.arg("sh").process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}
