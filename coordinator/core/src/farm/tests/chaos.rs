//! Seeded schedules of loss, duplication, delay and restart. `SCHEDULE=N cargo test chaos` replays one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::sim::*;
use crate::Event;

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

#[derive(Default)]
struct Agent {
    spool_id: u64,
    sequence: u64,
    spool: Vec<Spooled>,
    /// Each shard, with the records that it has yet to give.
    running: BTreeMap<ShardId, (Shard, VecDeque<Record>)>,
    link: Option<Link>,
}

struct World {
    sim: Sim,
    random: fastrand::Rng,
    agents: [Agent; 3],
    runs: Vec<RunId>,
    /// The marks of the results that were spooled, less those that a reimaging destroyed.
    owed: BTreeSet<String>,
    marks: u64,
}

fn mark(attempt: &Attempt) -> Option<&String> {
    attempt.observation.details.get("mark")
}

impl World {
    /// Puts the coordinator's new orders on the links that they were made for.
    fn route(&mut self) {
        self.sim.jobs.clear();
        for (node, order) in self.sim.orders.drain(..) {
            let index = NODES.iter().position(|name| *name == node.as_str()).unwrap();
            self.agents[index].link.iter_mut().for_each(|link| link.down.push_back(order.clone()));
        }
    }

    fn connect(&mut self, node: usize) {
        let agent = &mut self.agents[node];
        agent.link = Some(Link::default());
        self.sim.connect(Hello {
            spool: SpoolId(agent.spool_id),
            spool_head: agent.spool.last().map_or(0, |last| last.sequence),
            running: agent.running.keys().copied().collect(),
            ..hello(NODES[node], 2)
        });
    }

    /// Moves one of the node's shards on by a record.
    fn work(&mut self, node: usize) -> Option<()> {
        let agent = &mut self.agents[node];
        let id = *self.random.choice(agent.running.keys())?;
        let mut record = agent.running.get_mut(&id)?.1.pop_front()?;
        match &mut record {
            Record::Ended(..) => _ = agent.running.remove(&id),
            Record::Result(_, attempt) => {
                self.marks += 1;
                attempt.observation.details.insert("mark".into(), self.marks.to_string());
                self.owed.insert(self.marks.to_string());
            }
            _ => {}
        }
        agent.sequence += 1;
        agent.spool.push(Spooled { sequence: agent.sequence, record });
        Some(())
    }

    fn send(&mut self, node: usize) -> Option<()> {
        let agent = &mut self.agents[node];
        let link = agent.link.as_mut()?;
        let unsent = agent.spool.iter().filter(|spooled| spooled.sequence > link.sent);
        let delivery: Vec<_> = unsent.take(self.random.usize(1..8)).cloned().collect();
        link.sent = delivery.last()?.sequence;
        link.up.extend(vec![delivery; if self.random.u8(..10) == 0 { 2 } else { 1 }]);
        Some(())
    }

    fn arrive(&mut self, node: usize) -> Option<()> {
        let delivery = self.agents[node].link.as_mut()?.up.pop_front()?;
        self.sim.step(Event::Delivered(name(NODES[node]), delivery));
        Some(())
    }

    fn obey(&mut self, node: usize) -> Option<()> {
        let agent = &mut self.agents[node];
        match agent.link.as_mut()?.down.pop_front()? {
            Order::Acknowledge(sequence) => {
                agent.spool.retain(|spooled| spooled.sequence > sequence)
            }
            Order::Stop(id) => {
                let left = agent.running.get_mut(&id).into_iter().map(|(_, records)| records);
                left.for_each(|records| {
                    records.retain(|record| !matches!(record, Record::Result(..)))
                });
            }
            Order::Assign(shard) => {
                let mut held = agent.running.values().flat_map(|(other, _)| &other.devices);
                assert!(
                    !held.any(|device| shard.devices.contains(device)),
                    "a device was given two shards"
                );
                let unlucky = self.random.u8(..8) == 0;
                let outcome =
                    *self.random.choice(&[Outcome::Fail, Outcome::Timeout, Outcome::Error])?;
                let judge = |_: &str, case: &str| {
                    if unlucky && case == "sort/b" { outcome } else { Outcome::Pass }
                };
                let mut records = VecDeque::from(records(&shard, judge));
                if self.random.u8(..30) == 0 {
                    let given_up = vec![(shard.devices[0].clone(), "given up".into())];
                    records.truncate(1);
                    records.push_back(Record::Ended(
                        shard.id,
                        ShardEnd { given_up, ..ShardEnd::default() },
                    ));
                }
                agent.running.insert(shard.id, (shard, records));
            }
        }
        Some(())
    }

    fn submit(&mut self) {
        let mut request = if self.random.u8(..4) == 0 { burn(250) } else { profile("quick") };
        request.selection.no_triage = self.random.bool();
        request
            .pacing
            .max_parallel
            .extend((self.random.u8(..4) == 0).then_some(Quota { label: None, nodes: 1 }));
        match self.random.u8(..6) {
            0 | 1 => request.coverage = Coverage::Once,
            2 => request.pacing.canary = Some(1),
            _ => {}
        }
        self.runs.push(self.sim.submit(request));
    }

    fn disturb(&mut self, node: usize) {
        let agent = &mut self.agents[node];
        match self.random.u8(..12) {
            // The coordinator may or may not notice before the agent dials again.
            0 | 1 => agent.link = None,
            2 | 3 => {
                agent.link = None;
                self.sim.disconnect(NODES[node]);
            }
            4 | 5 => (agent.link, agent.running) = Default::default(),
            6 => {
                for Spooled { record, .. } in &agent.spool {
                    if let Record::Result(_, attempt) = record {
                        self.owed.remove(mark(attempt).unwrap());
                    }
                }
                *agent = Agent { spool_id: agent.spool_id + 1, ..Agent::default() };
            }
            7 | 8 => {
                self.agents.iter_mut().for_each(|agent| agent.link = None);
                self.sim.restart();
            }
            9 => self.sim.step(Event::Cancel(*self.random.choice(&self.runs).unwrap())),
            10 => self.sim.decide(
                if self.random.bool() { AdminAction::Hold } else { AdminAction::Release },
                NODES[node],
            ),
            _ => self.submit(),
        }
    }

    /// One move of the agent or its link, if there is one to make.
    fn progress(&mut self, node: usize, which: u8) -> bool {
        let moved =
            [Self::work, Self::send, Self::arrive, Self::obey][usize::from(which)](self, node);
        self.route();
        moved.is_some()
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

    /// Mends everything. The runs must then end well before their deadlines.
    fn calm(&mut self) {
        for node in 0..NODES.len() {
            self.connect(node);
            self.route();
        }
        for _ in 0..4 {
            while (0..NODES.len() * 4)
                .filter(|move_| self.progress(move_ / 4, (move_ % 4) as u8))
                .count()
                > 0
            {}
            self.sim.wait(LEASE);
            self.route();
        }
    }

    fn check(&self) {
        let mut logged = BTreeSet::new();
        for mark in self.sim.results.iter().filter_map(|result| mark(&result.attempt)) {
            assert!(logged.insert(mark.clone()), "a result was doubled");
        }
        assert!(logged.is_superset(&self.owed), "a result was lost");
        assert!(self.sim.farm.runs.is_empty(), "a run has not ended: {:#?}", self.sim.farm.runs);
        assert!(
            self.sim.farm.nodes.values().all(|node| node.shards.is_empty()),
            "a device is still held"
        );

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
    let (random, agents) = (fastrand::Rng::with_seed(seed), Default::default());
    let mut world =
        World { sim: Sim::new(&[]), random, agents, runs: vec![], owed: [].into(), marks: 0 };
    (0..NODES.len()).for_each(|node| world.connect(node));
    world.submit();
    world.route();
    world.storm();
    world.calm();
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
