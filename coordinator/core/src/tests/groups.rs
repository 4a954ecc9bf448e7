//! Jobs on several nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use gpufarm_sim::FakeNode;

use super::sim::*;
use crate::Event;

/// A farm whose agents obey their orders.
pub struct Cluster {
    pub sim: Sim,
    agents: BTreeMap<NodeName, FakeNode>,
    /// Each job on several nodes, as `case nodes`, in the order of their launch.
    launched: Vec<(ShardId, String)>,
}

impl Cluster {
    /// Each node has two GPUs, and the first letter of its name as its rack.
    pub fn new(nodes: &str) -> Self {
        let mut cluster = Self { sim: Sim::new(&[]), agents: BTreeMap::new(), launched: vec![] };
        nodes.split(' ').for_each(|node| cluster.start(node));
        cluster
    }

    /// Starts the node's agent afresh.
    fn start(&mut self, node: &str) {
        let labels = [("rack".into(), node[..1].into())].into();
        let hello = Hello { labels, ..hello_with_site_tests(node, 2) };
        self.sim.orders.retain(|(to, _)| *to != hello.node);
        self.sim.connect(hello.clone());
        self.agents.insert(hello.node.clone(), hello.into());
    }

    /// Takes one step of each shard on these nodes, and returns whether there was any.
    pub fn step(
        &mut self,
        is_meant: impl Fn(&str) -> bool,
        judge: impl Fn(&str, &str) -> Outcome,
    ) -> bool {
        for (node, order) in std::mem::take(&mut self.sim.orders) {
            if let Order::Assign(shard @ Shard { id, group: Some(group), .. }) = &order
                && !self.launched.iter().any(|(known, _)| known == id)
            {
                self.launched.push((*id, format!("{} {group}", cases(shard))));
            }
            self.agents.get_mut(&node).unwrap().obey(order);
        }
        let mut has_moved = false;
        for (node, agent) in self.agents.iter_mut().filter(|(node, _)| is_meant(node.as_str())) {
            for id in Vec::from_iter(agent.ready().map(|(shard, _)| shard.id)) {
                let step = agent.work(id).unwrap().clone();
                let record = agent.record(&step, |task, device| {
                    let seen = observation(judge(node.as_str(), task.case.as_str()), task);
                    agent.attempt(&step.shard, task, device, seen)
                });
                self.sim.deliver(node, vec![record]);
                has_moved = true;
            }
        }
        has_moved
    }

    /// Works until nothing is left to do, ticks included.
    fn drain(&mut self, judge: impl Fn(&str, &str) -> Outcome) {
        loop {
            self.sim.wait(Duration::ZERO);
            self.sim.wait(Duration::ZERO);
            if !self.step(|_| true, &judge) {
                return;
            }
        }
    }

    fn run(&mut self, request: RunRequest, judge: impl Fn(&str, &str) -> Outcome) -> String {
        self.launched.clear();
        let run = self.sim.submit(request);
        self.drain(judge);
        assert!(self.sim.summary(run).state.has_ended(), "{:?}", self.sim.farm.waits(run));
        counts(&self.sim.summary(run))
    }

    fn launched(&self) -> Vec<&str> {
        self.launched.iter().map(|(_, job)| job.as_str()).collect()
    }

    fn codes(&self, node: &str) -> Vec<FindingCode> {
        self.sim.health(node).findings.iter().map(|finding| finding.code).collect()
    }
}

pub fn with_quota(quota: &str, mut request: RunRequest) -> RunRequest {
    request.pacing.max_parallel.push(quota.parse().unwrap());
    request
}

#[test]
fn nodes_are_matched_and_one_that_is_left_over_borrows_a_partner() {
    let mut cluster = Cluster::new("a b c d e");
    for (case, groups) in [
        ("site/pair", &["site/pair a,b", "site/pair c,d", "site/pair a,e"][..]),
        ("site/trio", &["site/trio a,b,c", "site/trio a,d,e"]),
        ("site/all", &["site/all a,b,c,d,e"]),
    ] {
        assert_eq!(cluster.run(suite(case), all_pass), "pass 10");
        assert_eq!(cluster.launched(), groups);
    }
}

#[test]
fn a_group_starts_only_when_every_member_holds_its_devices() {
    let mut cluster = Cluster::new("a b");
    cluster.sim.submit(suite("site/pair"));
    while cluster.step(|node| node == "a", all_pass) {}
    assert!(!cluster.sim.orders.iter().any(|(_, order)| matches!(order, Order::Start(_))));
    (0..2).for_each(|_| _ = cluster.step(|node| node == "b", all_pass));
    let starts = cluster.sim.orders.iter().filter(|(_, order)| matches!(order, Order::Start(_)));
    assert_eq!(starts.count(), 2);
}

#[test]
fn one_members_failure_is_the_groups_and_blames_no_device_or_mere_partner() {
    let mut cluster = Cluster::new("a b c");
    assert_eq!(
        cluster.run(suite("site/pair"), only("c", "site/pair", Outcome::Fail)),
        "pass 4, fail 2"
    );
    assert_eq!(
        ["a", "c"].map(|node| cluster.codes(node)),
        [vec![], vec![FindingCode::SiteGroupTest]]
    );
    assert_eq!(
        cluster.run(named("a,b", suite("site/pair")), only("b", "site/pair", Outcome::Fail)),
        "fail 4"
    );
    let health = cluster.sim.health("a");
    assert!(
        health.state == Health::Unknown && health.findings[0].message.contains("on b:"),
        "{health:?}"
    );

    assert_eq!(cluster.run(suite("site/pair"), all_pass), "pass 6");
    assert_eq!(["a", "c"].map(|node| cluster.codes(node)), [[], []]);
}

#[test]
fn a_members_error_outweighs_the_failure_that_it_causes() {
    let mut cluster = Cluster::new("a b");
    let judge = |node: &str, _: &str| if node == "a" { Outcome::Fail } else { Outcome::Error };
    assert_eq!(cluster.run(suite("site/pair"), judge), "error 4");
    assert_eq!(cluster.codes("a"), []);
}

#[test]
fn when_a_member_is_lost_all_stop_and_only_that_one_is_charged() {
    let mut cluster = Cluster::new("a b");
    let run = cluster.sim.submit(suite("site/pair"));
    for attempt in 1..=3 {
        let attempts = cluster.sim.jobs.drain(..).map(|(_, shard)| shard.tasks[0].attempt);
        assert_eq!(Vec::from_iter(attempts), [1, attempt]);
        (0..2).for_each(|_| _ = cluster.step(|_| true, all_pass));
        cluster.sim.disconnect("b");
        assert_eq!(cluster.sim.stopped.drain(..).count(), 1);
        cluster.start("b");
        cluster.step(|node| node == "a", all_pass);
        cluster.sim.wait(Duration::ZERO);
    }
    cluster.drain(all_pass);
    assert_eq!(counts(&cluster.sim.summary(run)), "pass 2, error 2");
}

#[test]
fn a_group_fits_its_quotas_and_takes_all_its_places_at_once() {
    let mut cluster = Cluster::new("a1 a2 b1 b2");
    assert_eq!(cluster.run(with_quota("rack=1", suite("site/all")), all_pass), "pass 8");
    assert_eq!(cluster.launched(), ["site/all a1,b1", "site/all a2,b2"]);

    cluster.sim.jobs.clear();
    cluster.sim.submit(with_quota("3", suite("site/pair")));
    assert_eq!(cluster.sim.jobs.len(), 2, "the third place is of no use to half a pair");
    cluster.drain(all_pass);
    assert_eq!(cluster.run(with_quota("2", suite("site")), all_pass), "pass 32");
}

#[test]
fn a_node_with_no_possible_partner_does_not_pass() {
    let mut cluster = Cluster::new("a b");
    assert_eq!(cluster.run(named("a", suite("site/pair")), all_pass), "not_run 2");
    assert_eq!(cluster.run(with_quota("1", suite("site/pair")), all_pass), "not_run 4");
    assert!(cluster.sim.messages(Outcome::NotRun).iter().all(|it| it.contains("second node")));
}

#[test]
fn an_occupied_node_is_not_waited_for_and_is_tested_when_it_is_free() {
    let mut cluster = Cluster::new("a b c");
    cluster.sim.step(Event::Occupied(name("b"), true));
    let run = cluster.sim.submit(suite("site/all"));
    cluster.drain(all_pass);
    cluster.sim.step(Event::Occupied(name("b"), false));
    cluster.drain(all_pass);
    assert_eq!(cluster.launched(), ["site/all a,c", "site/all a,b,c"]);
    assert_eq!(counts(&cluster.sim.summary(run)), "pass 6");
}

#[test]
fn a_rerun_gives_a_failed_node_its_partner_again() {
    let mut cluster = Cluster::new("a b c");
    let first = cluster.sim.submit(suite("site/pair"));
    cluster.drain(only("c", "site/pair", Outcome::Fail));
    let second = cluster.sim.rerun(first).unwrap();
    cluster.drain(all_pass);
    assert_eq!(counts(&cluster.sim.summary(second)), "pass 2");
}

#[test]
fn a_node_wide_failure_is_the_hosts_and_only_a_pass_of_the_whole_node_lifts_it() {
    let mut cluster = Cluster::new("a");
    cluster.run(suite("site/node"), |_, _| Outcome::Fail);
    let mut one_gpu = suite("site/node");
    one_gpu.selection.devices.push("a-0".into());
    cluster.run(one_gpu, all_pass);
    assert_eq!(cluster.codes("a"), [FindingCode::SiteNodeTest]);
    cluster.run(suite("site/node"), all_pass);
    assert_eq!(cluster.codes("a"), []);
}

#[test]
fn a_groups_metric_below_its_floor_blames_no_device_but_a_partners_heat_is_its_own() {
    let mut cluster = Cluster::new("a b c");
    cluster.sim.submit(suite("site/pair"));
    let cause =
        |node: &NodeName| if node.as_str() == "a" { Cause::Overheated } else { Cause::OutOfLimit };
    for _ in 0..2 {
        for (node, shard) in std::mem::take(&mut cluster.sim.jobs) {
            let agent = &cluster.agents[&node];
            let is_partner = shard.tasks[0].purpose == Purpose::Partner;
            let fails = is_partner || node.as_str() == "c";
            let seen =
                if fails { Observation::fail(cause(&node), "") } else { Observation::pass() };
            let result = |it| {
                Record::Result(
                    shard.id,
                    agent.attempt(&shard, &shard.tasks[0], it, seen.clone()).into(),
                )
            };
            let mut records: Vec<_> = agent.identity.inventory.devices.iter().map(result).collect();
            records.push(Record::Ended(shard.id, ShardEnd::default()));
            cluster.sim.deliver(&node, records);
        }
    }
    assert_eq!(cluster.codes("c"), [FindingCode::SiteGroupTest]);
    assert_eq!(cluster.sim.states("c"), ["unknown untested"; 2]);
    assert_eq!(cluster.sim.states("a"), ["unhealthy overheated"; 2]);
}
