//! Seeded schedules of loss, duplication, delay and restart. `SCHEDULE=N cargo test chaos` replays one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use gpufarm_sim::{FakeNode, Step, StepKind};

use super::sim::*;
use crate::{Event, Records};

const SCHEDULES: u64 = 10_000;
const STEPS: usize = 120;
const NODES: [&str; 3] = ["a", "b", "c"];

/// A connection, with the messages that are on their way.
#[derive(Default)]
struct Link {
    up: VecDeque<Vec<Spooled>>,
    down: VecDeque<Order>,
    sent: u64,
}

struct Agent {
    node: FakeNode,
    link: Option<Link>,
}

impl Agent {
    fn new(node: usize, spool: SpoolId) -> Self {
        let labels = [("rack".into(), (node / 2).to_string())].into();
        let hello = Hello { spool, labels, ..hello_with_site_tests(NODES[node], 2) };
        Self { node: hello.into(), link: None }
    }

    fn lose_link(&mut self) {
        self.link = None;
        self.node.lose_link();
    }

    /// Tells each result from every other.
    fn mark(&self, sequence: u64) -> String {
        format!("{} {} {sequence}", self.node.identity.node, self.node.identity.spool.0)
    }

    /// The same whenever it is sent. In one shard of eight, one case does not pass.
    fn record(&self, seed: u64, sequence: u64, step: &Step) -> Spooled {
        let luck = fastrand::Rng::with_seed(seed << 16 ^ step.shard.id.0).usize(..24);
        let bad = [Outcome::Fail, Outcome::Timeout, Outcome::Error].get(luck);
        let record = self.node.record(step, |task, device| {
            let may_fail = matches!(task.case.as_str(), "sort/b" | "site/pair");
            let mut seen = observation(*bad.filter(|_| may_fail).unwrap_or(&Outcome::Pass), task);
            seen.details.insert("mark".into(), self.mark(sequence));
            self.node.attempt(&step.shard, task, device, seen)
        });
        Spooled { sequence, record }
    }
}

struct World {
    sim: Sim,
    seed: u64,
    random: fastrand::Rng,
    agents: [Agent; 3],
    runs: Vec<RunId>,
    /// The marks of the results that were spooled, less those that a reimaging destroyed.
    owed: BTreeSet<String>,
    /// For each job on several nodes, the members that were sent a shard and those that claimed it.
    groups: BTreeMap<ShardId, (Group, BTreeSet<NodeName>, BTreeSet<NodeName>)>,
}

fn mark(attempt: &Attempt) -> Option<&String> {
    attempt.observation.details.get("mark")
}

impl World {
    /// Puts the coordinator's new orders on the links that they were made for.
    fn route(&mut self) {
        self.sim.jobs.clear();
        for (node, order) in self.sim.orders.drain(..) {
            match &order {
                Order::Assign(Shard { id, group: Some(group), .. }) => {
                    let new = || (group.clone(), [].into(), [].into());
                    self.groups.entry(*id).or_insert_with(new).1.insert(node.clone());
                }
                Order::Start(id) => {
                    let (group, _, claimed) = &self.groups[id];
                    assert_eq!(claimed, group.nodes(), "a group started before all had claimed");
                }
                _ => {}
            }
            let index = NODES.iter().position(|name| *name == node.as_str()).unwrap();
            self.agents[index].link.iter_mut().for_each(|link| link.down.push_back(order.clone()));
        }
        let is_whole = |(group, sent, _): &(Group, _, _)| group.nodes() == sent;
        assert!(self.groups.values().all(is_whole), "only some of a group were sent their shards");
    }

    fn connect(&mut self, node: usize) {
        let agent = &mut self.agents[node];
        agent.lose_link();
        agent.link = Some(Link::default());
        self.sim.connect(agent.node.hello());
    }

    /// Moves one of the node's shards on by a step.
    fn work(&mut self, node: usize) -> bool {
        let agent = &mut self.agents[node];
        let Some(id) = self.random.choice(Vec::from_iter(agent.node.ready().map(|it| it.0.id)))
        else {
            return false;
        };
        match agent.node.work(id).unwrap().kind {
            StepKind::Result { .. } => _ = self.owed.insert(agent.mark(agent.node.head())),
            StepKind::Claimed => _ = self.groups.get_mut(&id).unwrap().2.insert(name(NODES[node])),
            _ => {}
        }
        true
    }

    fn send(&mut self, node: usize) -> bool {
        let agent = &mut self.agents[node];
        let Some(sent) = agent.link.as_ref().map(|link| link.sent) else { return false };
        let unsent = agent.node.spooled_after(sent).take(self.random.usize(1..8));
        let delivery: Vec<_> =
            unsent.map(|(sequence, step)| agent.record(self.seed, sequence, step)).collect();
        let (Some(link), Some(last)) = (&mut agent.link, delivery.last()) else { return false };
        link.sent = last.sequence;
        link.up.extend(vec![delivery; if self.random.u8(..10) == 0 { 2 } else { 1 }]);
        true
    }

    fn arrive(&mut self, node: usize) -> bool {
        let Some(delivery) = self.agents[node].link.as_mut().and_then(|link| link.up.pop_front())
        else {
            return false;
        };
        self.sim.step(Event::Delivered(name(NODES[node]), delivery));
        true
    }

    fn obey(&mut self, node: usize) -> bool {
        let Agent { node, link } = &mut self.agents[node];
        let Some(order) = link.as_mut().and_then(|link| link.down.pop_front()) else {
            return false;
        };
        let mut cut = None;
        if let Order::Assign(shard) = &order {
            let mut held = node.shards().flat_map(|other| &other.devices);
            assert!(!held.any(|it| shard.devices.contains(it)), "a device was given two shards");
            let given_up = vec![(shard.devices[0].clone(), "given up".into())];
            cut = (self.random.u8(..30) == 0)
                .then(|| (shard.id, ShardEnd { given_up, ..ShardEnd::default() }));
        }
        node.obey(order);
        if let Some((id, end)) = cut {
            node.cut_short(id, end);
        }
        true
    }

    fn submit(&mut self) {
        let mut request = match self.random.u8(..8) {
            0 => burn(250),
            1 => RunRequest {
                selection: Selection {
                    duration: burn(250).selection.duration,
                    ..profile("burn-pairs").selection
                },
                ..burn(250)
            },
            2 => suite("site"),
            3 => suite("site/all"),
            _ => profile("quick"),
        };
        request.selection.no_triage = self.random.bool();
        let quota = ["1", "2", "rack=1"].get(self.random.usize(..7));
        request.pacing.max_parallel.extend(quota.map(|quota| quota.parse::<Quota>().unwrap()));
        match self.random.u8(..6) {
            0 | 1 => request.coverage = Coverage::Once,
            2 => request.pacing.canary = Some(1),
            _ => {}
        }
        self.runs.push(self.sim.submit(request));
    }

    fn disturb(&mut self, node: usize) {
        let agent = &mut self.agents[node];
        match self.random.u8(..13) {
            // The coordinator may or may not notice before the agent dials again.
            0 | 1 => agent.lose_link(),
            2 | 3 => {
                agent.lose_link();
                self.sim.disconnect(NODES[node]);
            }
            4 | 5 => {
                agent.lose_link();
                agent.node.crash();
            }
            6 => {
                agent
                    .node
                    .spooled_after(0)
                    .for_each(|(sequence, _)| _ = self.owed.remove(&agent.mark(sequence)));
                *agent = Agent::new(node, SpoolId(agent.node.identity.spool.0 + 1));
            }
            7 | 8 => {
                self.agents.iter_mut().for_each(Agent::lose_link);
                self.sim.restart();
            }
            9 => self.sim.step(Event::Cancel(*self.random.choice(&self.runs).unwrap())),
            10 => {
                let act = if self.random.bool() { AdminAction::Hold } else { AdminAction::Release };
                self.sim.decide(act, NODES[node]);
            }
            _ => self.submit(),
        }
    }

    /// One move of the agent or its link, if there is one to make.
    fn progress(&mut self, node: usize, which: u8) -> bool {
        let has_moved =
            [Self::work, Self::send, Self::arrive, Self::obey][usize::from(which)](self, node);
        self.route();
        has_moved
    }

    fn storm(&mut self) {
        for _ in 0..STEPS {
            let node = self.random.usize(..NODES.len());
            match self.random.u8(..20) {
                0 | 1 => self.disturb(node),
                2 | 3 => self.sim.wait(Duration::from_secs(self.random.u64(..20))),
                4..8 if self.agents[node].link.is_none() => self.connect(node),
                which => (0..self.random.u8(1..5)).for_each(|_| _ = self.progress(node, which % 4)),
            }
            self.route();
        }
    }

    /// One move of each kind on each node, and a tick. Returns whether any move was made.
    fn turn(&mut self) -> bool {
        let moves = (0..NODES.len() * 4).filter(|it| self.progress(it / 4, (it % 4) as u8)).count();
        self.sim.wait(Duration::from_millis(1));
        self.route();
        moves > 0
    }

    /// Mends everything. The runs must then end long before their deadlines, so a deadlock shows.
    fn calm(&mut self) {
        for node in 0..NODES.len() {
            self.connect(node);
            self.route();
        }
        for _ in 0..4 {
            while self.turn() | self.turn() {}
            self.sim.wait(LEASE);
            self.route();
        }
    }

    /// A job on all nodes must end, though every node always has a later, smaller job waiting.
    fn crowd(&mut self) {
        const MAX_TURNS: usize = 60;
        NODES.iter().for_each(|node| self.sim.decide(AdminAction::Release, node));
        let mut small = NODES.map(|node| self.sim.submit(named(node, suite("sort"))));
        let large = self.sim.submit(suite("site/all"));
        self.runs.extend(small.iter().chain([&large]));
        for _ in 0..MAX_TURNS {
            if self.sim.summary(large).state.has_ended() {
                return;
            }
            for (node, run) in NODES.iter().zip(&mut small) {
                if self.sim.summary(*run).state != RunState::Queued {
                    *run = self.sim.submit(named(node, suite("sort/a")));
                    self.runs.push(*run);
                }
            }
            self.route();
            // The nodes fall out of step, so that all are seldom free at once.
            let node = self.random.usize(..NODES.len());
            (0..4).for_each(|which| _ = self.progress(node, which));
            self.turn();
        }
        panic!("small jobs starve a large one");
    }

    fn check(&self) {
        let mut logged = BTreeSet::new();
        for mark in self.sim.results.iter().filter_map(|result| mark(&result.attempt)) {
            assert!(logged.insert(mark.clone()), "a result was doubled");
        }
        assert!(logged.is_superset(&self.owed), "a result was lost");
        let Records { summaries, jobs, .. } = self.sim.load();
        let waits: Vec<_> = summaries.iter().map(|run| self.sim.farm.waits(run.id)).collect();
        assert!(summaries.is_empty(), "a run has not ended: {summaries:#?} {waits:#?}");
        assert!(jobs.is_empty(), "a device is still held");

        for run in self.runs.iter().map(|&run| self.sim.summary(run)) {
            let mut cells = BTreeMap::<_, Outcome>::new();
            for CaseResult { node, attempt, .. } in
                self.sim.results.iter().filter(|result| !result.late)
            {
                let is_placed = run.coverage == Coverage::Every || attempt.backend.is_none();
                let place = is_placed.then(|| (node, attempt.device()));
                if attempt.run == run.id && attempt.purpose.counts() {
                    let cell = cells.entry((place, &attempt.case, attempt.round));
                    cell.and_modify(|worst| *worst = worst.worst(attempt.outcome()))
                        .or_insert(attempt.outcome());
                }
            }
            let mut counts = Counts::default();
            cells.into_values().for_each(|outcome| counts.add(outcome, 1));
            assert_eq!(
                (&run.counts, run.cells),
                (&counts, counts.total()),
                "run {} counts a cell wrongly",
                run.id
            );
            assert!(run.verdict != Some(Verdict::Pass) || counts[Outcome::Pass] == run.cells);
        }
    }
}

fn play(seed: u64) {
    let (random, agents) =
        (fastrand::Rng::with_seed(seed), std::array::from_fn(|it| Agent::new(it, SpoolId(0))));
    let (sim, runs, owed, groups) = (Sim::new(&[]), Vec::new(), [].into(), [].into());
    let mut world = World { sim, seed, random, agents, runs, owed, groups };
    (0..NODES.len()).for_each(|node| world.connect(node));
    world.submit();
    world.route();
    world.storm();
    world.calm();
    if seed.is_multiple_of(10) {
        world.crowd();
        world.calm();
    }
    world.check();
}

#[test]
fn no_result_is_lost_or_doubled_no_device_holds_two_shards_and_every_run_ends() {
    let seeds = match std::env::var("SCHEDULE") {
        Ok(seed) => seed.parse().map(|seed| seed..=seed).unwrap(),
        Err(_) => 1..=SCHEDULES,
    };
    for seed in seeds {
        assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "replay it with SCHEDULE={seed}");
    }
}
