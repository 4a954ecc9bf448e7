//! Starts other programs: the farm's workers, and the commands that a site gives it.

use std::ffi::OsStr;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// The variables that may hold a join token or the database's password.
const SECRET_VARIABLES: [&str; 3] = ["FARM_JOIN", "FARM_STORE", "PGPASSWORD"];

/// A command that inherits none of the farm's secrets.
pub fn without_secrets(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in SECRET_VARIABLES {
        command.env_remove(name);
    }
    command
}

/// Why a command gave no exit status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be started ({0})")]
    NotStarted(io::Error),
    #[error("cannot be waited for ({0})")]
    Lost(io::Error),
    #[error("took over {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
}

/// Kills a process and its group, unless the process has ended.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

/// Runs a command for its exit status. Its standard error goes to ours. On timeout, or if this is
/// dropped, the command is killed with the processes that it started, so that none acts late.
pub async fn run(command: &mut Command, deadline: Duration) -> Result<ExitStatus, Error> {
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).spawn();
    let mut group = Group(child.map_err(Error::NotStarted)?);
    let waited = timeout(deadline, group.0.wait()).await;
    waited.map_err(|_| Error::TimedOut(deadline))?.map_err(Error::Lost)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[tokio::test]
    async fn a_command_that_takes_too_long_is_killed_with_its_children() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut command = without_secrets("sh");
        command.args(["-c", "(sleep 20; echo late >&2) & wait"]).stderr(writer);
        let ended = run(&mut command, Duration::from_secs(1)).await;
        assert_eq!(ended.unwrap_err().to_string(), "took over 1s");

        drop(command);
        let mut said = String::new();
        reader.read_to_string(&mut said).unwrap();
        assert_eq!(said, "");
    }
}
