use std::time::Duration;

use clap::Args;
use gpufarm_model::parse_duration;
use gpufarm_model::text::counted;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print;

/// Stop the tests on this node, and wait until their GPU memory is free
///
/// It is for a job's prolog. Stopped tests are run again once the node is idle. It exits with 1
/// only if a test is still on a GPU at the end.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl vacate")]
pub struct Vacate {
    /// Only the tests of these devices, by their ids or the starts of them
    #[arg(long, value_name = "ID", num_args = 1.., value_delimiter = ',', value_parser = start_of_id)]
    device: Vec<String>,
    /// Gives up after this long
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = parse_duration)]
    deadline: Duration,
}

impl Vacate {
    pub async fn run(self, _: &Context) -> Result {
        let is_meant = |id: &str| {
            self.device.is_empty()
                || self.device.iter().any(|own| id.to_lowercase().starts_with(own))
        };
        let vacated =
            gpufarm_daemon::vacate(is_meant, self.deadline).await.map_err(Failure::input)?;
        if let Some(id) = vacated.stuck.first() {
            let why =
                format!("the test with process id {id} will not leave its GPU: reboot the node");
            return Err(Failure::new(Exit::Fail, why));
        }
        print(&format!("Stopped {}.\n", counted(vacated.stopped, "test")))?;
        if vacated.spared > 0 {
            print(&format!("Left {} of other users running.\n", counted(vacated.spared, "test")))?;
        }
        Ok(Exit::Pass)
    }
}

/// A test is known by its devices' ids alone, and another name must not pass for a device at rest.
fn start_of_id(text: &str) -> std::result::Result<String, &'static str> {
    text.contains('-')
        .then(|| text.to_lowercase())
        .ok_or("give an id from `farmctl devices`, such as GPU-5c89852c")
}
