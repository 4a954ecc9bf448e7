//! Routes each event to the parts that it concerns, and then each signal that they emit.
//!
//! The caller must commit [`Farm::take_batch`] before it sends any order, and must send an order
//! only on the connection that its node had when the order was made.

use std::collections::VecDeque;

use gpufarm_model::{
    Actor, AdminAction, Attempt, Audited, Credential, Decided, Decision, Declaration, DeviceList,
    Happening, Hello, NodeName, Order, Record, Refusal, RunId, RunRequest, ShardId, Spooled,
    TelemetrySnapshot, Timestamp, Wait,
};

use crate::context::Context;
use crate::evidence::EvidenceBook;
use crate::fabric::{Surveys, View};
use crate::fleet::Fleet;
use crate::runs::{Criteria, Runs};
use crate::scheduler::Scheduler;
use crate::signal::{Signal, Surveyed};
use crate::telemetry::Expectations;
use crate::triage::{Peers, Triage};
use crate::verdict::alerts::Told;
use crate::verdict::drain::Probation;
use crate::verdict::health::Judge;
use crate::{Batch, Counters, HookState, Records, Rerun, Settings, Sweep, audit};

#[derive(Debug, Clone)]
pub enum Event {
    Connected(Box<Hello>),
    /// The connection was closed, so the host at least was alive.
    Disconnected(NodeName),
    /// The agent's heartbeats stopped, and the connection was given up.
    FellSilent(NodeName),
    Delivered(NodeName, Vec<Spooled>),
    Enumerated(NodeName, DeviceList),
    Sampled(NodeName, TelemetrySnapshot),
    /// Whether the node has other work.
    Occupied(NodeName, bool),
    /// `entropy` is the seed, unless the request has one.
    Submit {
        request: Box<RunRequest>,
        rerun: Option<Box<Rerun>>,
        entropy: u64,
    },
    /// With `replace`, what was declared of other nodes is withdrawn.
    Declare {
        rows: Vec<Declaration>,
        replace: bool,
    },
    Decide(Decision),
    /// Does nothing to a run that has ended.
    Cancel(RunId),
    /// What the drain hook has been told of the node, or is being told.
    HookCalled(NodeName, HookState),
    OnProbation(NodeName, Option<Probation>),
    /// What the webhook has been told of the node.
    Alerted(NodeName, Told),
    /// Starts a run on the nodes that are due, if there is room. `entropy` is its seed.
    Sweep {
        sweep: Box<Sweep>,
        entropy: u64,
    },
    /// Time has passed.
    Tick,
}

impl Event {
    /// For the log.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Connected(..) => "connected",
            Self::Disconnected(..) => "disconnected",
            Self::FellSilent(..) => "fell_silent",
            Self::Delivered(..) => "delivered",
            Self::Enumerated(..) => "enumerated",
            Self::Sampled(..) => "sampled",
            Self::Occupied(..) => "occupied",
            Self::Decide(..) => "decide",
            Self::Cancel(..) => "cancel",
            Self::HookCalled(..) => "hook_called",
            Self::OnProbation(..) => "on_probation",
            Self::Alerted(..) => "alerted",
            Self::Submit { .. } => "submit",
            Self::Declare { .. } => "declare",
            Self::Sweep { .. } => "sweep",
            Self::Tick => "tick",
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub orders: Vec<(NodeName, Order)>,
    /// The run that a submission made, or had made before.
    pub submitted: Option<RunId>,
    pub decided: Option<Decided>,
}

pub struct Farm {
    cx: Context,
    fleet: Fleet,
    scheduler: Scheduler,
    runs: Runs,
    evidence: EvidenceBook,
    triage: Triage,
    surveys: Surveys,
}

impl Farm {
    /// Takes up where `records` left off, which must have been [upgraded](Records::upgrade). A new
    /// farm draws its first job id from `entropy`.
    pub fn restore(settings: Settings, mut records: Records, now: Timestamp, entropy: u64) -> Self {
        let counters = records.counters.unwrap_or(Counters::new(ShardId(entropy >> 2)));
        let (orders, batch, signals) = (Vec::new(), Batch::default(), VecDeque::new());
        let mut cx = Context { settings, now, counters, orders, batch, signals };
        let fleet = Fleet::restore(&mut records, &cx);
        let mut runs = Runs::restore(&mut records);
        let mut scheduler = Scheduler::restore(&mut records, &fleet, &runs);
        runs.count_in_flight(scheduler.issued_cells());
        scheduler.stop_groups_after_restart(&fleet, &runs, &mut cx);
        let evidence = EvidenceBook::restore(&mut records);
        let triage = Triage::restore(&mut records, &runs, evidence.knowledge(), &mut cx);
        let mut farm =
            Self { cx, fleet, scheduler, runs, evidence, triage, surveys: Surveys::default() };
        farm.route_signals();
        farm.runs.cancel_abandoned(&farm.fleet, &mut farm.cx);
        farm.route_signals();
        farm
    }

    pub fn step(&mut self, now: Timestamp, event: Event) -> Result<Effects, Refusal> {
        self.cx.now = now;
        let mut effects = Effects::default();
        match event {
            Event::Connected(hello) => self.connect(*hello),
            Event::Disconnected(node) => self.disconnect(&node),
            Event::FellSilent(node) => {
                if self.scheduler.has_started_job(&node) {
                    self.fleet.note_silence(&node, now);
                }
                self.disconnect(&node);
            }
            Event::Delivered(node, records) => self.deliver(&node, records),
            Event::Enumerated(node, devices) => self.fleet.list(&node, devices, &mut self.cx),
            Event::Sampled(node, snapshot) => self.fleet.sample(&node, snapshot, &mut self.cx),
            Event::Occupied(node, is_occupied) => {
                self.fleet.occupy(&node, is_occupied, &mut self.cx)
            }
            Event::Submit { request, rerun, entropy } => {
                effects.submitted = Some(self.submit(*request, rerun.as_deref(), entropy)?);
            }
            Event::Declare { rows, replace } => {
                effects.decided = Some(self.fleet.declare(&rows, replace)?);
                self.evidence.outdate_norms();
            }
            Event::Decide(decision) => effects.decided = Some(self.decide(decision)?),
            Event::HookCalled(node, state) => self.fleet.note_hook(&node, state),
            Event::OnProbation(node, probation) => self.fleet.note_probation(&node, probation),
            Event::Alerted(node, told) => self.fleet.note_told(&node, told),
            Event::Sweep { sweep, entropy } => effects.submitted = self.sweep(&sweep, entropy)?,
            Event::Cancel(run) => self.runs.cancel(run, &self.fleet, &mut self.cx),
            Event::Tick => self.tick(),
        }
        self.settle();
        Ok(Effects { orders: std::mem::take(&mut self.cx.orders), ..effects })
    }

    /// Takes a step that somebody asked for, and audits it unless it is refused or is a repeat.
    pub fn act(&mut self, now: Timestamp, actor: Actor, event: Event) -> Result<Effects, Refusal> {
        let draft = audit::Draft::of(&event, &self.runs, &self.cx);
        let effects = self.step(now, event)?;
        if let Some(audited) = draft.and_then(|draft| draft.finish(&effects)) {
            self.record(now, actor, &audited, Vec::new());
        }
        Ok(effects)
    }

    /// Audits an action, and stores the credentials that it changed in the same batch.
    pub fn record(
        &mut self,
        at: Timestamp,
        actor: Actor,
        audited: &Audited,
        changed: Vec<Credential>,
    ) {
        audit::append(&mut self.cx, at, actor, audited, changed);
    }

    /// All that has changed since the last batch. Runs that have ended are then forgotten.
    pub fn take_batch(&mut self) -> Batch {
        let mut batch = std::mem::take(&mut self.cx.batch);
        self.fleet.save(&mut batch.records);
        self.scheduler.save(&mut batch);
        self.runs.save(&mut batch.records);
        self.evidence.save(&mut batch.records);
        self.triage.save(&mut batch.records);
        if !batch.is_empty() {
            batch.records.counters = Some(self.cx.counters);
        }
        batch
    }

    /// Whether the next tick has work left over from the last, and should not wait.
    pub fn is_behind(&self) -> bool {
        self.has_nodes_to_dispatch() || self.runs.has_overdue_targets(&self.fleet, self.cx.now)
    }

    pub(crate) fn has_nodes_to_dispatch(&self) -> bool {
        self.scheduler.is_behind()
    }

    /// Whether the hello leaves out a catalogue that is not on record. It must not be stepped.
    pub fn lacks_catalogue_for(&self, hello: &Hello) -> bool {
        self.fleet.lacks_catalogue_for(hello)
    }

    /// Why nodes are not at work on the run.
    pub fn waits(&self, run: RunId) -> Vec<Wait> {
        self.runs.get(run).map_or(Vec::new(), |run| self.scheduler.waits(run, &self.fleet))
    }

    fn connect(&mut self, hello: Hello) {
        let node = hello.node.clone();
        self.scheduler.handle_hello(&hello, &self.fleet, &self.runs, &mut self.cx);
        self.fleet.connect(hello, &mut self.cx);
        self.runs.handle_connect(&node);
        self.route_signals();
        self.deliver(&node, Vec::new());
    }

    fn disconnect(&mut self, node: &NodeName) {
        self.fleet.disconnect(node, self.cx.now);
        self.scheduler.handle_disconnect(node, &self.fleet, &self.runs, &mut self.cx);
    }

    fn deliver(&mut self, node: &NodeName, mut records: Vec<Spooled>) {
        let Some(cursor) = self.fleet.accept(node, &mut records, self.cx.now) else { return };
        // The first order of a connection must be an acknowledgement.
        self.cx.orders.insert(0, (node.clone(), Order::Acknowledge(cursor)));
        let mut expectations = Expectations::default();
        for Spooled { record, .. } in records {
            let Self { cx, fleet, scheduler, runs, evidence, .. } = self;
            match record {
                Record::Started(job) => scheduler.handle_start(node, job),
                Record::Reached(job, milestone) => {
                    scheduler.handle_milestone(node, job, milestone, cx)
                }
                Record::Result(job, attempt) => {
                    self.take_result(node, Some(job), *attempt, &mut expectations)
                }
                Record::Ended(job, end) => {
                    scheduler.handle_end(node, job, Some(end), fleet, runs, cx)
                }
                Record::Logged(line) if fleet.is_new_line(node, &line) => {
                    evidence.take_log_line(fleet.record(node), &line, cx);
                }
                Record::Logged(_) | Record::Unreadable => {}
            }
            self.route_signals();
        }
        self.scheduler.end_lost_jobs(node, cursor, &self.fleet, &self.runs, &mut self.cx);
    }

    /// A result that a survey has concluded is no one job's.
    fn take_result(
        &mut self,
        node: &NodeName,
        job: Option<ShardId>,
        mut attempt: Attempt,
        expectations: &mut Expectations,
    ) {
        let Self { cx, fleet, scheduler, runs, evidence, triage, surveys } = self;
        job.into_iter().for_each(|job| surveys.take_result(job, node, &attempt));
        fleet.note_link_losses(node, &attempt, cx);
        let record = fleet.record(node);
        let device = attempt.device().and_then(|id| record.device(id));
        let expected = expectations.of(device, || record.surroundings(&evidence.knowledge().norms));
        let run = job.map_or(runs.get(attempt.run), |job| runs.issuer_of(job, attempt.run, cx));
        let (has_run, lenient) = (run.is_some(), Criteria::default());
        let criteria = run.map(|run| &*run.plan.criteria).or_else(|| scheduler.criteria_of(job?));
        let policy = &cx.settings.policy;
        let alarms = criteria.unwrap_or(&lenient).judge(&mut attempt, device, expected, policy);

        let is_counted = has_run && (!attempt.purpose.counts() || runs.count(node, &attempt, cx));
        let mut result = cx.number(Some(node.clone()), attempt);
        (result.alarms, result.late) = (alarms, !is_counted);
        let run = runs.get(result.attempt.run);
        let is_partial = || job.is_some_and(|job| scheduler.leaves_out_a_device(job, record));
        evidence.take_result(&result, record, is_partial, fleet, run, cx);
        if let Some(run) = run.filter(|_| is_counted) {
            match job.and_then(|job| scheduler.probe_of(job)) {
                Some(probe) => {
                    triage.take_probe_result(probe, &result, run, evidence.knowledge(), cx)
                }
                None => triage.consider_failure(node, &result, run, evidence.knowledge(), cx),
            }
        }
        cx.batch.results.push(result);
    }

    fn take_conclusion(&mut self, Surveyed { cells, observation, group }: Surveyed) {
        let run = &self.runs[cells.run];
        for attempt in run.concluding_attempts(&cells, observation, &self.fleet) {
            let attempt = Attempt { group: group.clone(), ..attempt };
            self.take_result(&cells.node, None, attempt, &mut Expectations::default());
        }
        self.runs.advance(&cells, &mut self.cx);
    }

    fn submit(
        &mut self,
        request: RunRequest,
        rerun: Option<&Rerun>,
        entropy: u64,
    ) -> Result<RunId, Refusal> {
        let id = self.runs.submit(request, rerun, entropy, &self.fleet, &mut self.cx)?;
        self.triage.wake(id);
        self.scheduler.form_groups(&self.runs[id], &self.fleet, &mut self.cx);
        Ok(id)
    }

    fn sweep(&mut self, sweep: &Sweep, entropy: u64) -> Result<Option<RunId>, Refusal> {
        let nodes =
            sweep.due(&self.fleet, &self.scheduler, &self.runs, &self.evidence, &self.cx)?;
        if nodes.is_empty() {
            return Ok(None);
        }
        let id = self.submit(sweep.request(&nodes), None, entropy)?;
        self.runs.mark_as_sweep(id, sweep.id(), sweep.title());
        self.fleet.note_sweep(&nodes, &sweep.id(), self.cx.now);
        let audited = Audited::Sweep { run: id, title: sweep.title(), nodes };
        self.record(self.cx.now, Actor::default(), &audited, Vec::new());
        Ok(Some(id))
    }

    fn decide(&mut self, decision: Decision) -> Result<Decided, Refusal> {
        let Self { cx, fleet, evidence, .. } = self;
        let mut decided = fleet.resolve(&decision, cx)?;
        for node in decided.nodes.iter().filter(|_| decision.act == AdminAction::Clear) {
            let record = fleet.record(node);
            let judge = Judge::new(&cx.settings.policy, evidence.knowledge(), cx.now);
            let faulty = judge.faulty_devices(record, evidence.of(node));
            decided.cleared.extend(evidence.clear(record, decided.device.as_ref(), &faulty));
        }
        fleet.apply(decision, &decided, cx);
        evidence.outdate_norms();
        Ok(decided)
    }

    fn tick(&mut self) {
        self.scheduler.expire_leases(&self.fleet, &self.runs, &mut self.cx);
        self.evidence.tick(&self.fleet, &self.runs, &mut self.cx);
        self.route_signals();
        self.runs.tick(&self.fleet, &mut self.cx);
        self.route_signals();
        for run in self.runs.iter() {
            self.scheduler.tick(run, &self.fleet, &mut self.cx);
            self.triage.wake(run.plan.id);
            let (scheduler, knowledge) = (&self.scheduler, self.evidence.knowledge());
            self.surveys
                .tick(&View { run, fleet: &self.fleet, scheduler, knowledge }, &mut self.cx);
        }
    }

    /// Does all that follows from an event. Triage goes first, since its jobs come before any cell.
    fn settle(&mut self) {
        loop {
            self.route_signals();
            if let Some(run) = self.triage.next_to_review() {
                self.review_triage(run);
            } else if let Some(node) = self.scheduler.next_node(&self.fleet, &self.runs) {
                self.dispatch(&node);
            } else {
                return;
            }
        }
    }

    fn review_triage(&mut self, id: RunId) {
        // What the jobs that close have found may make queued ones needless.
        for review in [Triage::close_decided, Triage::open_queued] {
            let Self { cx, fleet, scheduler, runs, evidence, triage, .. } = self;
            let Some(run) = runs.get(id) else { return };
            review(triage, run, &Peers { fleet, scheduler, evidence }, cx);
            self.route_signals();
        }
        self.runs.end_if_done(id, self.triage.open_count(id), &mut self.cx);
    }

    fn dispatch(&mut self, node: &NodeName) {
        self.runs.bar_lost_devices(node, &self.fleet, &mut self.cx);
        self.route_signals();
        let mut pass = self.scheduler.begin_pass(node, &self.fleet, &self.runs);
        while self.scheduler.launch_next(&mut pass, &self.fleet, &self.runs, &mut self.cx) {
            self.route_signals();
        }
    }

    fn route_signals(&mut self) {
        while let Some(signal) = self.cx.signals.pop_front() {
            let Self { cx, fleet, scheduler, runs, evidence, triage, surveys } = self;
            match signal {
                Signal::Wake(node) => scheduler.wake(node),
                Signal::WakeRun(run) => scheduler.wake_run(run),

                Signal::CatalogueAdded(id) => evidence.add_cases(fleet.catalogue(id)),
                Signal::DevicesListed(node) => evidence.forget_filled_slots(fleet.record(&node)),
                Signal::BoardMoved { device, from, to } => evidence.move_board(&device, &from, &to),
                Signal::NormsOutdated => evidence.outdate_norms(),
                Signal::Withdrawn(node, devices) => {
                    scheduler.withdraw(&node, &devices, fleet, runs, cx)
                }

                Signal::Issued(cells) => runs.hand_out(&cells),
                Signal::Released { cells, end, is_charged } => {
                    runs.take_back(&cells, &end, is_charged, fleet, cx)
                }
                Signal::Drained(cells) => runs.advance(&cells, cx),
                Signal::NoPartner(cells) => runs.skip_for_want_of_partner(&cells, fleet, cx),
                Signal::PartnerLost { run, job, node, end } => {
                    surveys.drop_member(run, job, &node, end, cx)
                }
                Signal::ProbeIssued(probe, job) => triage.note_issued(probe, job),
                Signal::ProbeReleased(probe) => triage.note_released(probe, cx),
                Signal::Rebooted(reboot) => fleet.note_reboot(*reboot, cx),

                Signal::MayVacate(run, node) => {
                    scheduler.vacate_if_done(runs.get(run), &node, fleet, cx.now)
                }
                Signal::Tested { run, node, device, title, counts } => {
                    let tested = Happening::Tested { title: &title, counts: &counts };
                    evidence.note_tested(run, &node, &device, tested, cx)
                }
                Signal::CellErred(result) => evidence.take_error(&result),
                Signal::LoadEarned { node, device, run, family, time } => {
                    evidence.add_load(fleet.record(&node), &device, run, family, time, cx.now);
                }
                Signal::SweepMissed(node, sweep) => fleet.forget_sweep(&node, &sweep),
                Signal::LastCellClosed(run) => {
                    evidence.compare_metrics(&runs[run], fleet, cx);
                    triage.wake(run);
                }
                Signal::RunStopping(run) => {
                    scheduler.stop_run(run, fleet, runs, cx);
                    triage.wake(run);
                }
                Signal::RunEnded(run) => {
                    scheduler.forget_run(run, cx);
                    evidence.forget_run(run);
                    triage.forget_run(run);
                    surveys.forget_run(run);
                }

                Signal::Outlier { run, node, device, series } => {
                    triage.confirm_slowness(
                        &runs[run],
                        node,
                        device,
                        series,
                        evidence.knowledge(),
                        cx,
                    );
                }

                Signal::SurveyJobWanted(job) => {
                    let id = scheduler.reserve_group(job.members, &runs[job.run], job.case, cx);
                    surveys.note_job(job.run, id, job.test);
                }
                Signal::Surveyed(conclusion) => self.take_conclusion(*conclusion),
                Signal::PathsBlamed(run, paths) => runs.add_bad_paths(run, paths),

                Signal::AwaitsTriage { node, device, failure } => {
                    evidence.note_triage(&node, &device, failure)
                }
                Signal::ProbeWanted(request) => scheduler.reserve_probe(&request, fleet, runs, cx),
                Signal::ProbeUnwanted(node, probe) => {
                    scheduler.cancel_probe(&node, probe, fleet, runs, cx)
                }
                Signal::Diagnosed(conclusion) => {
                    let run = conclusion.run;
                    if let Some(diagnosis) = evidence.take_conclusion(*conclusion, cx) {
                        runs.add_diagnosis(run, diagnosis);
                    }
                }
            }
        }
    }
}
