use gpufarm_model::*;
use proptest::prelude::*;

use super::fleet::Member;
use super::*;
use crate::export::tests::result;

fn node(name: &str, rack: &str, codes: &[Option<FindingCode>]) -> Member {
    let device = |(index, code): (usize, &Option<FindingCode>)| DeviceHealth {
        device: Device {
            id: format!("GPU-{name}x{index}").parse().unwrap(),
            kind: DeviceKind::Gpu,
            model: "H100".into(),
            pci: None,
            serial: Some(format!("SN-{name}-{index}")),
            vbios: None,
            driver: "550".into(),
            memory_bytes: 0,
            compute_units: 0,
            access: vec![],
            unusable_reason: None,
        },
        state: code.map_or(Health::Healthy, FindingCode::state),
        reasons: code
            .iter()
            .map(|&code| {
                RawFinding::new(code, NodeBasis::Unread("so it is".into()))
                    .worded(&crate::wording::ENGLISH)
            })
            .collect(),
        suites: vec![],
        reading: None,
        figures: vec![],
        load: Default::default(),
        repairs: vec![],
    };
    let devices: Vec<_> = codes.iter().enumerate().map(device).collect();
    let health = NodeHealth {
        notices: Vec::new(),
        ports: Vec::new(),
        product: None,
        host: None,
        name: name.parse().unwrap(),
        state: devices.iter().map(|device| device.state).max().unwrap(),
        connected: name != "n2",
        last_seen: Some(Timestamp(0)),
        hold: None,
        service: None,
        labels: [("rack".into(), rack.into())].into(),
        findings: vec![],
        devices,
    };
    (health, GpuCounts { expected: 2, seen: codes.len(), last_pass: None })
}

fn small_fleet() -> [Member; 3] {
    [
        node("n10", "r10", &[Some(FindingCode::Slow), None]),
        node("n2", "r9", &[None]),
        node("n9", "r9", &[Some(FindingCode::WrongAnswer), Some(FindingCode::WrongAnswer)]),
    ]
}

fn fleet_page(fleet: &[Member], query: &str) -> String {
    fleet::page(fleet, &[], &query.parse().unwrap()).render(Timestamp(0))
}

/// The names on the map's tiles, in order.
fn tiles(page: &str) -> String {
    let names =
        page.split("class=\"tile ").skip(1).map(|tile| tile.split(['/', '"']).nth(4).unwrap());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_map_is_in_natural_order_and_each_filter_narrows_it() {
    for (query, shown) in [
        ("", "n2 n9 n10"),
        ("q=&state=&theme=dark", "n2 n9 n10"),
        ("q=n[9-10]", "n9 n10"),
        ("q=sn-N10-1", "n10"),
        ("q=rack%3Dr9&state=healthy", "n2"),
        ("code=slow", "n10"),
        ("where=rack%3Dr9", "n2 n9"),
        ("where=row%3D", "n2 n9 n10"),
        ("away=1", "n2"),
        ("q=A100", ""),
    ] {
        assert_eq!(tiles(&fleet_page(&small_fleet(), query)), shown, "{query}");
    }
    assert!("state=sick".parse::<FleetQuery>().unwrap_err().to_string().contains("use one of"));
}

#[test]
fn causes_come_worst_first_and_count_a_node_once_and_an_absent_gpu_has_a_mark() {
    let page = fleet_page(&small_fleet(), "");
    let (map, causes) = page.split_once("class=\"causes\"").unwrap();
    let place =
        |code: FindingCode| causes.find(&format!("{}</b><strong>1<", code.meaning())).unwrap();
    assert!(place(FindingCode::WrongAnswer) < place(FindingCode::Slow));
    assert_eq!(map.matches("<i class=\"absent\">").count(), 1);
}

#[test]
fn a_large_fleet_has_every_mark_in_few_bytes_and_few_series_a_node() {
    let fleet = |nodes| -> Vec<_> {
        (0..nodes)
            .map(|n| node(&format!("gpu{n:05}"), &format!("r{}", n / 32), &[None; 8]))
            .collect()
    };
    let mut large = fleet(2500);
    large[7].1.expected = 9;
    let page = fleet_page(&large, "");
    assert_eq!(["healthy eight", "<i></i>"].map(|mark| page.matches(mark).count()), [2499, 8]);
    assert!(page.len() < 2500 * 120, "{}", page.len());

    let scrape =
        |nodes| metrics::of_leader(&fleet(nodes), &[], &Default::default(), 0, Timestamp(0));
    let series = |nodes| scrape(nodes).lines().count();
    assert_eq!(series(200) - series(100), 10 * 100);
}

#[test]
fn a_scrape_escapes_labels_and_spells_its_series_as_users_rules_do() {
    let fleet = [node("n1", r#"a"b\"#, &[None])];
    let scrape = metrics::of_leader(&fleet, &[], &Default::default(), 0, Timestamp(0));
    for line in [
        r#"gpufarm_node_labels{node="n1",label_rack="a\"b\\"} 1"#,
        r#"gpufarm_commit_duration_seconds_bucket{le="1"} 0"#,
        r#"gpufarm_results_total{outcome="fail"} 0"#,
    ] {
        assert!(scrape.lines().any(|it| it == line), "{line} is not in {scrape}");
    }
}

#[test]
fn a_gap_in_a_suite_is_not_hidden_behind_its_passes() {
    let mut tally = Tally::new(&["rng/raw".parse().unwrap()]);
    let outcomes = [Outcome::Pass, Outcome::Pass, Outcome::Unsupported, Outcome::NotRun];
    let gravest = outcomes.map(|outcome| {
        tally.add(&result(1, "rng/raw", outcome));
        tally.nodes.values().next().unwrap()[0].gravest().unwrap()
    });
    assert_eq!(gravest[2..], [(Outcome::Pass, 2), (Outcome::NotRun, 1)]);
}

proptest! {
    #[test]
    fn a_views_url_gives_that_view_again(search in "[!-~é]{1,9}", key in "[a-z&?#%+<]{1,5}", value in "[!-~]{0,9}") {
        let query = FleetQuery {
            search: Some(search),
            group: Some(key.clone()),
            labels: [(&*key, &*value), (&*key, "other")].into_iter().collect(),
            state: Some(Health::Degraded),
            code: Some(FindingCode::Hang),
            away: true,
        };
        prop_assert_eq!(query.url(|_| {})["/?".len()..].parse(), Ok(query));
    }

    #[test]
    fn any_figures_can_be_drawn(values in prop::collection::vec(prop_oneof![Just(0.0), any::<f64>()], 1..9), lower: bool) {
        let (node, device) = ("n".parse().unwrap(), "d".parse().unwrap());
        let figure = Distribution {
            group: PeerGroup { kind: DeviceKind::Gpu, model: "m".into(), driver: "d".into(), power_limit: None, likeness: Default::default() },
            case: "c".parse().unwrap(),
            params: vec![],
            backend: Backend::Hip,
            metric: "m".into(),
            unit: "s".into(),
            better: if lower { Better::Lower } else { Better::Higher },
            baseline: None,
            named: vec![Point { node, device, value: values[0], rank: Rank::Slow }],
            values,
        };
        let page = performance::page(&[figure], &Default::default()).render(Timestamp(0));
        prop_assert!(page.contains("href=\"/nodes/n#figures\"") && !page.contains("NaN"));
    }
}
