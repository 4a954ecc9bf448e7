//! Matches nodes for the cases that take several.
//!
//! Nodes are matched as they become ready, in the order of their names. A group that is left short
//! is filled up with other selected nodes, which serve as mere partners.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use gpufarm_model::{Component, Device, Group, NodeName, Outcome, Scope, ShardId, Timestamp};

use super::offer::NodeOffer;
use super::{Job, Member, QuotaSlots, Reservation, Scheduler};
use crate::NodeRecord;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::index::CaseIndex;
use crate::runs::Run;
use crate::signal::{Cells, Signal};

pub(crate) fn can_join(node: &NodeName, run: &Run, fleet: &Fleet) -> bool {
    fleet.takes_work(node) && !run.is_kept_from(node, fleet)
}

fn is_for(job: &Job, run: &Run, case: CaseIndex) -> bool {
    job.run == run.plan.id && job.cases.contains(case)
}

/// Whether a reserving job on several nodes has lost a member, or a member its cells.
pub(super) fn is_stale(job: &Job, run: &Run, fleet: &Fleet) -> bool {
    let is_lost = |member: &Member| {
        let offer = NodeOffer::new(run, &member.node, fleet);
        let has_cells =
            |case| offer.for_group(case).is_some_and(|it| it.candidates == member.candidates);
        !can_join(&member.node, run, fleet)
            || !(member.candidates.is_empty() || job.cases.iter().all(has_cells))
    };
    job.group.is_some() && job.members.iter().any(is_lost)
}

/// A group that is being put together. It is small enough to have all its quota places at once.
struct Draft {
    members: Vec<Member>,
    nodes: BTreeSet<NodeName>,
    size: usize,
    slots: QuotaSlots,
}

impl Draft {
    fn new(run: &Run, case: CaseIndex) -> Self {
        let case = &run.plan.cases[case];
        let size = if case.scope == Scope::Pair { 2 } else { case.max_nodes.unwrap_or(u32::MAX) };
        let slots = QuotaSlots::new(&run.plan.pacing.max_parallel);
        Self {
            members: Vec::new(),
            nodes: BTreeSet::new(),
            size: size.clamp(2, Group::MAX_NODES) as usize,
            slots,
        }
    }

    fn is_full(&self) -> bool {
        self.members.len() >= self.size || self.slots.are_all_taken()
    }

    fn has_room_for(&self, node: &NodeName, fleet: &Fleet) -> bool {
        self.slots.have_room_for(node, &fleet.record(node).labels)
            && !self.is_full()
            && !self.nodes.contains(node)
    }

    /// Each member holds its host too, so a node is in one such job at a time.
    fn add(&mut self, mut member: Member, fleet: &Fleet) {
        self.slots.take(&member.node, &fleet.record(&member.node).labels);
        member.components.push(Component::Host);
        self.nodes.insert(member.node.clone());
        self.members.push(member);
    }

    /// Adds the partners that can join now. Returns whether another could join later.
    fn fill_up(&mut self, partners: &[Member], run: &Run, fleet: &Fleet) -> bool {
        let mut may_grow = false;
        for partner in partners {
            if self.is_full() {
                break;
            }
            match (self.has_room_for(&partner.node, fleet), can_join(&partner.node, run, fleet)) {
                (true, true) => self.add(partner.clone(), fleet),
                (has_room, _) => may_grow |= has_room,
            }
        }
        may_grow
    }
}

impl Scheduler {
    pub(super) fn drop_stale_groups(&mut self, run: &Run, fleet: &Fleet, cx: &mut Context) {
        self.drop_reservations(|it| it.job.run == run.plan.id && is_stale(&it.job, run, fleet), cx);
    }

    /// Canaries go first, so no group forms while any node waits for them.
    pub fn form_groups(&mut self, run: &Run, fleet: &Fleet, cx: &mut Context) {
        if !run.is_open() || run.has_gates() {
            return;
        }
        let cases = run
            .plan
            .cases
            .iter_enumerated()
            .filter(|(_, it)| it.scope.is_multi_node() && !it.is_surveyed());
        for (case, _) in cases {
            self.match_nodes(run, case, fleet, cx);
        }
    }

    fn match_nodes(&mut self, run: &Run, case: CaseIndex, fleet: &Fleet, cx: &mut Context) {
        // Any one group takes a shared run's cell for all of them.
        if run.is_shared() && self.reservations.values().any(|it| is_for(&it.job, run, case)) {
            return;
        }
        let mut drafts = self.draft_groups(run, case, fleet, cx.now);
        if run.is_shared() {
            drafts.truncate(1);
        }
        let (lost, now) = (self.lost_partners(run), cx.now);
        let partners = LazyCell::new(|| partners(run, case, &lost, fleet, now));
        for mut draft in drafts {
            let may_grow = !draft.is_full() && draft.fill_up(&partners, run, fleet);
            match &draft.members[..] {
                [_] if may_grow => {}
                [alone] => cx.emit(Signal::NoPartner(
                    alone.cells(run.plan.id, [case].into_iter().collect()),
                )),
                _ => _ = self.reserve_group(draft.members, run, case, cx),
            }
        }
    }

    /// Groups the nodes that are ready for the case. A group that is not full is left out for as
    /// long as another node may soon be ready.
    fn draft_groups(
        &self,
        run: &Run,
        case: CaseIndex,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Vec<Draft> {
        let (ready, is_anyone_coming) = self.ready_for(run, case, fleet, now);
        let (mut open, mut full) = (Vec::<Draft>::new(), Vec::new());
        for cells in ready {
            let place = open.iter().position(|draft| draft.has_room_for(&cells.node, fleet));
            let place = place.unwrap_or_else(|| {
                open.push(Draft::new(run, case));
                open.len() - 1
            });
            open[place].add(cells.into(), fleet);
            full.extend(open[place].is_full().then(|| open.remove(place)));
        }
        if !is_anyone_coming {
            full.append(&mut open);
        }
        full
    }

    /// The cells of the nodes that are ready for the case, and whether another may soon be.
    pub fn ready_for(
        &self,
        run: &Run,
        case: CaseIndex,
        fleet: &Fleet,
        now: Timestamp,
    ) -> (Vec<Cells>, bool) {
        let (mut ready, mut is_anyone_coming) = (Vec::new(), false);
        for node in run.candidates.keys() {
            let offer = NodeOffer::new(run, node, fleet);
            let Some(cells) = offer.for_group(case) else { continue };
            let mut jobs =
                self.reservations_on(node).map(|it| &it.job).filter(|job| is_for(job, run, case));
            if jobs.any(|job| job.member(node).is_some_and(|it| !it.candidates.is_empty())) {
                continue;
            }
            if !can_join(node, run, fleet) {
                is_anyone_coming |= !fleet.is_connected(node) && !fleet.is_away(node, now);
            } else if offer.has_own_cells_waiting() {
                is_anyone_coming = true;
            } else {
                ready.push(cells);
            }
        }
        (ready, is_anyone_coming)
    }

    pub fn lost_partners(&self, run: &Run) -> BTreeSet<NodeName> {
        self.runs.get(&run.plan.id).map(|queue| queue.lost_partners.clone()).unwrap_or_default()
    }

    /// Whether the job may yet give a result.
    pub fn is_pending(&self, id: ShardId, fleet: &Fleet) -> bool {
        let is_alive = |job: &Job| {
            !job.is_stopping() && job.members.iter().any(|it| fleet.is_connected(&it.node))
        };
        self.reservations.contains_key(&id) || self.jobs.get(&id).is_some_and(is_alive)
    }

    pub fn reserve_group(
        &mut self,
        members: Vec<Member>,
        run: &Run,
        case: CaseIndex,
        cx: &mut Context,
    ) -> ShardId {
        let places = members.iter().map(|member| self.place_in_queue(run, &member.node));
        let place = places.max().unwrap_or(run.summary.created);
        let reservation =
            Reservation::of_cells(run, [case].into_iter().collect(), members, place, cx);
        let id = reservation.job.id;
        self.queue_of(run).unadmitted.insert(id);
        self.to_fill.insert(run.plan.id, None);
        self.reserve(reservation);
        id
    }
}

/// Whether the run's quotas let these nodes work at one time.
pub(crate) fn fit_quotas<'a>(
    nodes: impl Iterator<Item = &'a NodeName>,
    run: &Run,
    fleet: &Fleet,
) -> bool {
    let quotas = &run.plan.pacing.max_parallel;
    quotas.is_empty() || QuotaSlots::new(quotas).take_all(nodes, fleet)
}

/// The nodes that could serve as mere partners, now or later. Those that have passed come first.
pub(crate) fn partners(
    run: &Run,
    case: CaseIndex,
    lost: &BTreeSet<NodeName>,
    fleet: &Fleet,
    now: Timestamp,
) -> Vec<Member> {
    let may_serve = |it: &&NodeRecord| !lost.contains(&it.name) && !fleet.is_away(&it.name, now);
    let nodes = fleet.records().filter(may_serve);
    let mut all: Vec<_> = nodes.filter_map(|it| partner(it, run, case, fleet)).collect();
    all.sort_by_key(|&(has_passed, _)| !has_passed);
    all.into_iter().map(|(_, partner)| partner).collect()
}

/// The node as a mere partner, and whether it has passed the case in this run. Returns `None` if the
/// run may not use the node, or has skipped the case there.
fn partner(node: &NodeRecord, run: &Run, case: CaseIndex, fleet: &Fleet) -> Option<(bool, Member)> {
    let (request, selection) = (&run.plan.cases[case], &run.plan.selection);
    let is_selected = node.is_in_service() && node.is_picked_by(&run.plan.nodes);
    let spec = fleet.catalogue_of(node).filter(|_| is_selected)?.get(&request.name)?;
    let queues = || run.targets_on(&node.name).flat_map(|target| &target.queues);
    let has = |outcome| queues().any(|queue| queue.outcome(case) == Some(outcome));
    let is_wanted = |it: &&Device| {
        selection.devices.is_empty() || selection.devices.iter().any(|name| it.answers_to(name))
    };
    let devices = || node.present().filter(is_wanted);
    let backends = devices().flat_map(Device::backends);
    let backend = backends.filter(|&it| selection.backend.is_none_or(|only| only == it)).min()?;
    let components = devices().filter(|it| it.has(backend)).map(|it| (&it.id).into()).collect();
    let member = Member::new(node.name.clone(), backend, components, Vec::new());
    let is_unfit = has(Outcome::NotRun) || queues().any(|queue| !queue.barred.is_empty());
    (spec.scope == request.scope && !is_unfit).then(|| (has(Outcome::Pass), member))
}
