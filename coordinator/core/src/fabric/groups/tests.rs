//! The method alone, on simulated clusters.

use gpufarm_model::{Labels, Seed};

use super::*;
use crate::fabric::roster::Node;

/// The nodes that did not pass, the bad paths, and the size of each round's largest collective.
fn survey(
    nodes: usize,
    mut run: impl FnMut(&[NodeIndex]) -> Result<f64, Cause>,
) -> (String, Vec<usize>) {
    let node =
        |number: usize| Node::new(format!("n{number}").parse().unwrap(), &Labels::new(), Seed(0));
    let (roster, mut sizes) = (Roster((0..nodes).map(node).collect()), Vec::new());
    let mut groups = Groups::new((0..nodes).map(|_| ()), 0.1, gpufarm_report::wording::ENGLISH);
    while let tests @ [_, ..] = &groups.next_round(&roster, &|_| true)[..] {
        sizes.extend(tests.iter().map(|test| test.nodes.len()).max());
        assert!(sizes.len() < 32);
        for test in tests {
            let observation = match run(&test.nodes) {
                Ok(rate) => {
                    Observation { metrics: [(RATE.into(), rate)].into(), ..Observation::pass() }
                }
                Err(cause) => Observation::fail(cause, "so"),
            };
            groups.take(
                &roster,
                test,
                &vec![Seen { observation, port_errors: [].into() }; test.nodes.len()],
            );
        }
    }
    let (observations, paths) = groups.conclude(&roster);
    let bad = observations
        .into_iter()
        .map(Option::unwrap)
        .enumerate()
        .filter(|(_, it)| it.outcome != Outcome::Pass);
    let bad = bad.map(|(node, it)| {
        format!("n{node} {}", it.cause.map_or(it.outcome.to_string(), |it| it.to_string()))
    });
    (Vec::from_iter(bad.chain(paths.iter().map(ToString::to_string))).join(", "), sizes)
}

#[test]
fn sound_nodes_run_in_groups_and_then_all_together() {
    assert_eq!(survey(64, |_| Ok(1.0)), (String::new(), vec![8, 64]));
    assert_eq!(survey(5, |_| Ok(1.0)), (String::new(), vec![3, 5]));
}

#[test]
fn one_bad_node_is_named_wherever_it_is_and_the_rest_still_run_together() {
    for (nodes, bad) in (3..20).flat_map(|nodes| (0..nodes).map(move |bad| (nodes, bad))) {
        for cause in [Cause::Collective, Cause::BadLink] {
            let (found, sizes) =
                survey(nodes, |it| if it.contains(&bad) { Err(cause) } else { Ok(1.0) });
            assert_eq!(found, format!("n{bad} {cause}"), "of {nodes}");
            assert!(nodes < 4 || sizes.last() == Some(&(nodes - 1)), "{sizes:?}");
        }
    }
    assert_eq!(
        survey(64, |it| Ok(if it.contains(&37) { 0.5 } else { 1.0 })).0,
        "n37 slow_collective"
    );
}

#[test]
fn a_slow_node_is_named_whatever_the_size_of_its_group() {
    for (nodes, bad) in (4..20).chain([60]).flat_map(|nodes| [0, nodes - 1].map(|bad| (nodes, bad)))
    {
        let (found, _) = survey(nodes, |it| Ok(if it.contains(&bad) { 0.3 } else { 1.0 }));
        assert_eq!(found, format!("n{bad} slow_collective"), "of {nodes}");
    }
}

#[test]
fn a_group_is_not_held_against_one_that_has_a_shorter_way() {
    let near = Shape { kind: 0, size: 8, tier: 0, leaves_nvlink: false };
    for far in [Shape { tier: 1, ..near }, Shape { leaves_nvlink: true, ..near }] {
        assert_eq!([far.share_of(near), near.share_of(far)], [0.0, 1.0]);
    }
}

#[test]
fn a_whole_that_fails_while_its_parts_pass_blames_the_path_between_them() {
    let is_across =
        |nodes: &[NodeIndex]| nodes.iter().any(|&it| it < 16) && nodes.iter().any(|&it| it >= 16);
    let (found, _) = survey(32, |it| if is_across(it) { Err(Cause::Collective) } else { Ok(1.0) });
    assert_eq!(found, "the path between n[0-15] and n[16-31] is dead");
}

#[test]
fn a_hang_that_never_returns_is_let_go_but_wrong_data_is_not() {
    let once = |cause| {
        let mut first = Some(cause);
        survey(4, |_| first.take().map_or(Ok(1.0), Err)).0
    };
    assert_eq!(once(Cause::Collective), "");
    assert_eq!(once(Cause::BadLink), "n0 unresolved, n1 unresolved");

    // The wrong data comes in the first probe, after a hang.
    let mut answers = [Err(Cause::Collective), Ok(1.0), Err(Cause::BadLink)].into_iter();
    assert!(survey(4, |_| answers.next().unwrap_or(Ok(1.0))).0.starts_with("n0 unresolved"));
}

#[test]
fn ranks_that_cannot_join_mark_no_hardware() {
    assert_eq!(survey(3, |_| Err(Cause::NotJoined)).0, "n0 error, n1 error, n2 error");
    assert_eq!(
        survey(6, |it| if it.contains(&4) { Err(Cause::NotJoined) } else { Ok(1.0) }).0,
        "n4 error"
    );
}
