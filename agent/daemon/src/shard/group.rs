//! A shard's part in a job on several nodes: it waits at the barriers, and shares the outcome.

use std::time::Duration;

use gpufarm_model::{Announcement, Device, Milestone, Observation, Record};
use tokio::time::{Instant, timeout, timeout_at};

use super::blame::Ending;
use super::{Halt, Runner, control, fabric};
use crate::child::Worker;

/// How often a worker that only holds its devices has their telemetry looked at.
const HOLDING_SAMPLE: Duration = Duration::from_millis(250);

impl Runner<'_> {
    pub(super) async fn reach(&self, milestone: Milestone) {
        tracing::debug!(?milestone, "reached");
        self.node.outbox.push(Record::Reached(self.shard.id, milestone)).await;
    }

    /// Waits for the rest of the group, unless the worker, which is idle, must give its devices up.
    pub(super) async fn wait_holding<T>(
        &self,
        worker: &mut Worker,
        barrier: impl Future<Output = T>,
    ) -> Result<T, Halt> {
        let mut occupancy = self.node.occupancy.reason();
        let occupied =
            async { occupancy.wait_for(Option::is_some).await.ok().and_then(|why| why.clone()) };
        tokio::select! {
            biased;
            passed = barrier => Ok(passed),
            () = self.control.stop.cancelled() => Err(Halt::Stopped),
            () = tokio::time::sleep_until(self.deadline) => Err(Halt::Stopped),
            Some(why) = occupied, if !self.shard.safeguards.force => Err(Halt::Occupied(why)),
            _ = worker.next::<gpufarm_pipe::Progress>() => Err(Halt::Lost(Ending::Died)),
        }
    }

    /// Tells the coordinator where the worker listens, and the worker where its partners do.
    pub(super) async fn meet(&self, worker: &mut Worker, own: Announcement) -> Result<(), Halt> {
        self.reach(Milestone::Announced(own)).await;
        let introduction = self.wait_holding(worker, self.control.introduction()).await?;
        // A worker that has gone shows that by the end of its pipe.
        worker.send(serde_json::to_vec(&introduction).unwrap_or_default()).await.ok();
        Ok(())
    }

    /// In a fabric case each member reports what it saw itself, and the coordinator concludes.
    fn reports_own(&self) -> bool {
        self.shard.tasks.iter().any(|task| task.case.is_fabric())
    }

    /// Holds the devices while other members' commands run, and reports the group's outcome.
    pub(super) async fn hold_for_others(
        &mut self,
        worker: &mut Worker,
        devices: &[Device],
    ) -> Halt {
        let began = Instant::now();
        self.recorder.begin();
        // If its worker dies, this member counts as lost, and has no outcome to add.
        self.has_finished = true;
        loop {
            let finishing = timeout(HOLDING_SAMPLE, self.control.finishing());
            match self.wait_holding(worker, finishing).await {
                Err(halt) => return halt,
                Ok(Ok(())) => break,
                Ok(Err(_)) => _ = timeout(HOLDING_SAMPLE, self.recorder.sample()).await,
            }
            if let Some((device, why)) = self.recorder.overheated(devices, self.shard.safeguards) {
                return Halt::Overheated { device, why };
            }
        }
        self.reach(Milestone::Finished(None)).await;
        match self.wait_holding(worker, self.control.outcome()).await {
            Ok(seen) => {
                let seen = if self.reports_own() { Some(fabric::not_begun()) } else { seen };
                self.report(devices, vec![seen; devices.len()], began.elapsed(), false).await
            }
            Err(halt) => return halt,
        }
        Halt::Done
    }

    /// Ends the current task for each device that has a verdict. The others run it again. A member
    /// of a group first waits for the group's outcome, and reports nothing if the group is stopped.
    pub(super) async fn conclude(
        &mut self,
        devices: &[Device],
        mut verdicts: Vec<Option<Observation>>,
        duration: Duration,
        lost: bool,
    ) {
        if self.shard.group.is_some() {
            if std::mem::replace(&mut self.has_finished, true) {
                return;
            }
            let own = verdicts.iter().flatten().next().cloned();
            let mut shared = own.clone();
            shared.iter_mut().for_each(|seen| _ = seen.details.remove(Observation::OUTPUT));
            self.reach(Milestone::Finished(shared.map(Box::new))).await;
            let outcome = timeout_at(
                self.deadline,
                self.control.stop.run_until_cancelled(self.control.outcome()),
            );
            let Ok(Some(Some(of_group))) = outcome.await else { return };
            if !self.reports_own() {
                let merged = control::merge(own, of_group).for_each_of(devices.len());
                verdicts = merged.into_iter().map(Some).collect();
            }
        }
        self.report(devices, verdicts, duration, lost).await;
    }
}
