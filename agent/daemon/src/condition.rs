//! Which changes in a node's telemetry are news.

use gpufarm_model::{
    BoardReading, BoardState, Counters, Gauge, GaugeKind, Host, PciAddress, Port, TelemetrySnapshot,
};

/// What would change the list of devices.
pub fn board_states(
    snapshot: &TelemetrySnapshot,
) -> Vec<(PciAddress, BoardState, Option<&str>, bool)> {
    snapshot
        .boards
        .iter()
        .map(|b| (b.pci, b.state, b.driver.as_deref(), b.shows(Gauge::MigOn)))
        .collect()
}

/// What would change a node's health at once, unlike a temperature or a count of errors.
pub fn condition(snapshot: &TelemetrySnapshot) -> impl PartialEq {
    use Gauge::*;
    let bears = |gauge: Gauge| match gauge {
        UncorrectedErrors | DeferredErrors | RetiredMemory | LinkUncorrected => true,
        LinksUp | PowerLimit | PcieWidth => true,
        PowerCapped | ThermalSlowdown | HardwareSlowdown => false,
        _ => matches!(gauge.kind(), GaugeKind::Flag | GaugeKind::Property),
    };
    let of_board = |board: &'_ BoardReading| {
        let gauges = board.gauges.iter().filter(|(gauge, _)| bears(**gauge));
        // These matter by their size, and not by each small change.
        let rates = [PcieReplayRate, LinkErrorRate, LinkReplayRate, LinkRecoveryRate];
        let rates = rates.map(|rate| board.get(rate).map(|value| value.log2() as i32));
        let sensors =
            [(Temperature, SlowdownTemperature), (MemoryTemperature, MemorySlowdownTemperature)];
        let excess =
            sensors.map(|(now, limit)| Some((board.get(now)? - board.get(limit)?).clamp(0.0, 5.0)));
        (
            Vec::from_iter(gauges.map(|(&gauge, &value)| (gauge, value))),
            rates,
            excess,
            board.unread.clone(),
        )
    };
    (
        board_states(snapshot),
        Vec::from_iter(snapshot.boards.iter().map(of_board)),
        &snapshot.unnamed,
        &snapshot.read_error,
        Vec::from_iter(snapshot.ports.iter().map(|it| Port { counters: [].into(), ..it.clone() })),
        snapshot.host.as_deref().map(|host| Host {
            pcie_errors: [].into(),
            memory_errors: [].into(),
            ..host.clone()
        }),
        snapshot.is_host_silent,
    )
}

/// The counts by whose rise ports and hosts are judged.
pub fn error_counts(snapshot: &TelemetrySnapshot) -> impl PartialEq {
    let judged = |port: &Port| {
        Counters::from_iter(port.counters.clone().into_iter().filter(|(it, _)| !it.is_innocent()))
    };
    let of_host = snapshot.host.as_ref().map(|host| (&host.pcie_errors, &host.memory_errors));
    (Vec::from_iter(snapshot.ports.iter().map(judged)), of_host)
}
