use std::sync::Arc;

use super::sim::*;
use crate::sweeps::SweepId;

#[test]
fn what_format_1_kept_elsewhere_moves_to_the_host_once() {
    let mut sim = Sim::new(&[]);
    sim.connect(hello_with_site_tests("a", 2));
    sim.run(suite("site/node"), |_, _| Outcome::Fail);
    sim.submit(named("a,z", suite("sort")));
    let slot = "3b:00.0".parse().unwrap();
    let line = LogLine {
        boot: "first".into(),
        sequence: 1,
        kind: LogKind::OffTheBus,
        pci: Some(slot),
        xid: None,
        text: "gone".into(),
    };
    sim.deliver(&name("a"), vec![Record::Logged(line)]);
    let present = sim.load();

    let mut old = present.clone();
    old.counters.as_mut().unwrap().format = 0;
    old.summaries[0].has_shortfall = false;
    let (_, _, host) = old.evidence.extract_if(.., |it| it.1 == Component::Host).next().unwrap();
    old.evidence.iter_mut().for_each(|it| Arc::make_mut(&mut it.2).faults.clone_from(&host.faults));
    // A board that has left keeps a fault of another case, which the node has since passed.
    let mut left = (*old.evidence[0].2).clone();
    left.faults[0].case = 0.into();
    old.evidence.insert(0, (name("a"), "left".parse().unwrap(), left.into()));
    let node = Arc::make_mut(&mut old.nodes[0]);
    node.format_1_incidents = vec![(slot, host.incidents[0].clone())];
    node.swept.insert(SweepId("sweep of quick".into()), sim.now);

    assert_eq!(old.upgrade().unwrap().records, old);
    assert_eq!((&old.evidence[1..], &old.summaries), (&present.evidence[..], &present.summaries));
    assert_eq!(Vec::from_iter(old.nodes[0].swept.keys()), [&SweepId("quick".into())]);
    assert_eq!(old.upgrade(), None);
}
