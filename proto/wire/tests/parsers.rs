//! Properties of what reads addresses and messages.

#![allow(clippy::unwrap_used)]

use std::fmt::Debug;
use std::time::Duration;

use gpufarm_model::*;
use gpufarm_wire::{Address, Wire, pb};
use proptest::prelude::*;
use proptest::sample::Index;
use prost::Message;

/// Overwrites some bytes of a sound message. If it still reads, it reads the same when sent on.
fn survives<T: Wire<P> + Clone + Debug, P: Message + Default>(sound: T, damage: &[(Index, u8)]) {
    let mut bytes = sound.to_wire().encode_to_vec();
    damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
    let read = P::decode(&bytes[..]).ok().and_then(|wire| T::from_wire(wire).ok());
    assert!(read.is_some() || !damage.is_empty());
    if let Some(read) = read {
        let again = T::from_wire(read.clone().to_wire()).unwrap();
        assert_eq!(format!("{again:?}"), format!("{read:?}"));
    }
}

fn shard() -> Shard {
    let task = Task {
        case: "sort/keys".parse().unwrap(),
        params: Params::from_iter([("seeds", "2")]),
        timeout: Duration::from_millis(1500),
        attempt: 1,
        purpose: Purpose::Planned,
    };
    Shard {
        ports: Vec::new(),
        id: ShardId(1),
        run: RunId(2),
        round: 3,
        seed: Seed(4),
        backend: Backend::Hip,
        scope: Scope::Device,
        group: None,
        devices: vec!["gpu-a".parse().unwrap()],
        tasks: vec![task],
        safeguards: Safeguards::default(),
        time_left: Duration::from_secs(3600),
    }
}

fn result() -> Spooled {
    let Shard { id, run, round, seed, backend, scope, mut tasks, .. } = shard();
    let Task { case, params, timeout, attempt, purpose } = tasks.remove(0);
    let metrics = [("rate".into(), 1.5)].into();
    let attempt = Attempt {
        port_errors: [].into(),
        group: None,
        run,
        setup: None,
        backend: Some(backend),
        case,
        scope,
        case_version: 1,
        round,
        number: attempt,
        purpose,
        seed,
        params,
        duration: timeout,
        observation: Observation { metrics, ..Observation::fail(Cause::WrongAnswer, "wrong") },
        telemetry: Some(Trace {
            flags: [(Gauge::PowerBrake, timeout)].into_iter().collect(),
            ..Trace::default()
        }),
    };
    Spooled { sequence: 9, record: Record::Result(id, Box::new(attempt)) }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_damaged_message_is_refused_or_read_and_never_panics(
        damage in prop::collection::vec(any::<(Index, u8)>(), 0..3),
    ) {
        let nodes = NodeFilter { names: hostlist::expand("gpu[01-12]").unwrap(), labels: [("rack", "r1"), ("rack", "r2"), ("pool", "a")].into_iter().collect(), ..NodeFilter::default() };
        let deadline = Some(Duration::from_secs(90));
        survives::<_, pb::CoordinatorMessage>(Order::Assign(shard()), &damage);
        survives::<_, pb::Spooled>(result(), &damage);
        survives::<_, pb::SubmitRequest>(RunRequest { nodes, deadline, ..Default::default() }, &damage);
    }

    #[test]
    fn an_address_is_refused_or_settles(text in "(https?://|ftp:/)?[a-c0-9.:@/\\[\\] é-]{0,12}") {
        if let Ok(address) = text.parse::<Address>() {
            let shown = address.to_string();
            prop_assert_eq!(shown.parse::<Address>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn an_address_keeps_its_host_and_port(host in "[a-z][a-z0-9.-]{0,9}|\\[::[1-9]\\]", port: u16) {
        let shown = format!("{host}:{port}").parse::<Address>().unwrap().to_string();
        prop_assert_eq!(shown, format!("{host}:{port}"));
    }
}
