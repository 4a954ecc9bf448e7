//! A simulated node of eight sound GPUs, whose figures scatter by a percent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gpufarm_model::{
    Access, Attempt, Backend, Catalogue, Device, DeviceKind, Gauge, Hello, Inventory, Labels,
    Observation, Order, PciAddress, Reading, Record, Setup, Shard, ShardEnd, SpoolId, Spooled,
    Vitals, Worded,
};
use gpufarm_wire::pb::agent_client::AgentClient;
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{Address, Coordinators, HEARTBEAT, Wire, pb};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const GPUS: u8 = 8;
/// About what a real agent has ready when its cases take milliseconds.
const RECORDS_PER_DELIVERY: usize = 25;

fn gpu(node: usize, bus: u8) -> Result<Device> {
    let access = |&backend| Access { backend, runtime: "simulated".into() };
    Ok(Device {
        id: format!("GPU-{node:06x}{bus:02x}-0000-0000-0000-000000000000").parse()?,
        kind: DeviceKind::Gpu,
        model: "Simulated GPU".into(),
        pci: Some(PciAddress { domain: 0, bus, device: 0, function: 0 }),
        serial: Some(format!("{node:010}{bus:03}")),
        vbios: Some("96.00.00.00.01".into()),
        driver: "580.0.0".into(),
        memory_bytes: 80 << 30,
        compute_units: 132,
        access: Backend::ALL.iter().map(access).collect(),
        obstacle: None,
    })
}

pub async fn simulate(coordinator: Address, node: usize, catalogue: Arc<Catalogue>) -> Result<()> {
    let devices: Vec<_> = (0..GPUS).map(|bus| gpu(node, bus)).collect::<Result<_>>()?;
    let hello = Hello {
        node: format!("node{node:05}").parse()?,
        agent_version: "simulated".into(),
        labels: Labels::from([("rack".into(), (node / 32).to_string())]),
        inventory: Inventory { devices: devices.clone(), ..Inventory::default() },
        catalogue: (*catalogue).clone(),
        transient: false,
        instance: 1,
        boot: "first".into(),
        spool: SpoolId(1),
        spool_head: 0,
        running: Vec::new(),
    };
    let reading = |pci| Reading {
        gauges: Gauge::ALL.iter().map(|&gauge| (gauge, 0.0)).collect(),
        ..Reading::new(pci)
    };
    let vitals = Vitals {
        boards: devices.iter().filter_map(|device| device.pci).map(reading).collect(),
        trouble: None,
    };

    let (sender, receiver) = mpsc::channel(2);
    let send = async |kind| {
        sender.send(pb::AgentMessage { kind: Some(kind) }).await.context("the stream closed")
    };
    send(Kind::Hello(hello.to_wire())).await?;
    send(Kind::Vitals(vitals.to_wire())).await?;
    let mut orders = AgentClient::new(Coordinators::from(coordinator).connect().await?.channel)
        .attach(ReceiverStream::new(receiver))
        .await?
        .into_inner();
    let mut sequence = 0;
    loop {
        let Ok(message) = tokio::time::timeout(HEARTBEAT, orders.message()).await else {
            send(Kind::Delivery(pb::Delivery::default())).await?;
            continue;
        };
        let Order::Assign(shard) = Order::from_wire(message?.context("the stream ended")?)? else {
            continue;
        };
        let mut records = records(&shard, &devices, &catalogue).peekable();
        while records.peek().is_some() {
            let number = |record| {
                sequence += 1;
                Spooled { sequence, record }.to_wire()
            };
            let records = records.by_ref().take(RECORDS_PER_DELIVERY).map(number).collect();
            send(Kind::Delivery(pb::Delivery { records })).await?;
        }
    }
}

fn records(
    shard: &Shard,
    devices: &[Device],
    catalogue: &Catalogue,
) -> impl Iterator<Item = Record> {
    let cells = shard.tasks.iter().flat_map(move |task| {
        devices
            .iter()
            .filter(|device| shard.devices.contains(&device.id))
            .map(move |device| (task, device))
    });
    let results = cells.filter_map(|(task, device)| {
        let spec = catalogue.get(&task.case)?;
        let figure = |name: &String| (name.clone(), 1e9 * (0.99 + 0.02 * fastrand::f64()));
        let metrics = spec.metrics.iter().map(|metric| figure(&metric.name)).collect();
        let attempt = Attempt {
            run: shard.run,
            setup: Some(Setup::new(device, shard.backend, "simulated")),
            backend: Some(shard.backend),
            case: task.case.clone(),
            scope: shard.scope,
            case_version: spec.version,
            round: shard.round,
            number: task.attempt,
            purpose: task.purpose,
            seed: shard.seed,
            params: spec.resolve(&task.params).ok()?,
            duration: spec.estimate,
            observation: Observation { metrics, ..Observation::pass() },
            telemetry: None,
        };
        Some(Record::Result(shard.id, Box::new(attempt)))
    });
    let end = ShardEnd { elapsed: Duration::from_secs(30), given_up: Vec::new() };
    [Record::Started(shard.id)].into_iter().chain(results).chain([Record::Ended(shard.id, end)])
}
