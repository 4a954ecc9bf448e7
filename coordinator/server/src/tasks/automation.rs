//! What a coordinator does unasked, if its config says so.

use std::convert::Infallible;
use std::time::Duration;

use gpufarm_core::{Event, Sweep};
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::reader::Reader;
pub use crate::tasks::drain_hook::OnChange;
pub use crate::tasks::webhook::Webhook;

#[derive(Debug, Clone, Default)]
pub struct Automation {
    pub on_change: Option<OnChange>,
    pub webhook: Option<Webhook>,
    pub sweeps: Vec<Sweep>,
}

impl Automation {
    /// Dropping this ends it all, and kills a command that is running.
    pub(crate) async fn run(self, engine: Engine, reader: Reader) -> Infallible {
        let mut tasks = JoinSet::new();
        for sweep in self.sweeps {
            tasks.spawn(keep_sweeping(engine.clone(), sweep));
        }
        if let Some(webhook) = self.webhook {
            tasks.spawn(crate::tasks::webhook::keep_posting(
                webhook,
                engine.clone(),
                reader.clone(),
            ));
        }
        if let Some(on_change) = self.on_change {
            tasks.spawn(crate::tasks::drain_hook::keep_announcing(on_change, engine, reader));
        }
        std::future::pending().await
    }
}

async fn keep_sweeping(engine: Engine, sweep: Sweep) -> Infallible {
    let pause = (sweep.every / 100).clamp(Duration::from_secs(1), Duration::from_secs(30));
    let mut last_complaint = String::new();
    loop {
        let event = Event::Sweep { sweep: Box::new(sweep.clone()), entropy: fastrand::u64(..) };
        match engine.request(event).await.map(|effects| effects.submitted) {
            Ok(Some(run)) => tracing::info!("the {} goes on in run {run}", sweep.title()),
            Err(status) if status.message() != last_complaint => {
                last_complaint = status.message().into();
                tracing::warn!("the {} cannot start: {last_complaint}", sweep.title());
            }
            Ok(None) | Err(_) => {}
        }
        tokio::time::sleep(pause).await;
    }
}
