use clap::Args;
use gpufarm_model::{Backend, ResultId, RunRequest};

use super::submit::Launch;
use crate::config::Context;
use crate::exit::{Failure, Result};

/// Run a stored result's case again, with its seed, its parameters and its run's limits
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl replay res-4711\n  farmctl replay res-4711 --device GPU-5c89852c"
)]
pub struct Replay {
    /// The result's id
    result: ResultId,
    /// On this device, wherever it is, instead of the result's own
    #[arg(long, value_name = "ID")]
    device: Option<String>,
    /// Through this back end, instead of the result's own
    #[arg(long, value_name = "hip|opencl")]
    backend: Option<Backend>,
    /// Tests a GPU even while another process uses it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    launch: Launch,
}

impl Replay {
    pub async fn run(self, context: &Context) -> Result {
        let client = context.client();
        let result = client.result(self.result).await?;
        let Some(mut request) = RunRequest::replay(&result, self.device) else {
            let id = result.id;
            return Err(Failure::input(format!(
                "{id} is of no case on a device, so there is nothing to replay"
            )));
        };
        request.selection.backend = self.backend.or(request.selection.backend);
        request.selection.force = self.force;
        self.launch.start(&client, request).await
    }
}
