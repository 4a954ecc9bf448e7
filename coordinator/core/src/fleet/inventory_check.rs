//! A node as it is, against the operator's inventory.

use std::collections::BTreeSet;

use gpufarm_model::{
    Advice, CHASSIS_SERIAL, Device, DeviceList, ExpectedNode, FindingCode, GpuCount, GpuProperty,
    Host, NodeBasis, RawFinding, RuntimeState, names_model,
};

/// A spreadsheet drops the leading zeros of a serial that looks like a number.
fn is_same_serial(wanted: &str, actual: &str) -> bool {
    let is_number = actual.bytes().all(|byte| byte.is_ascii_digit());
    wanted.eq_ignore_ascii_case(actual) || (is_number && wanted == actual.trim_start_matches('0'))
}

/// Where the server's serial cannot be read, a notice says so already.
pub(crate) fn chassis(expected: &ExpectedNode, host: Option<&Host>) -> Option<RawFinding> {
    let (wanted, actual) = expected.labels.get(CHASSIS_SERIAL).zip(host?.serial.as_ref())?;
    let basis = || NodeBasis::ChassisDiffers { actual: actual.clone(), wanted: wanted.clone() };
    (!is_same_serial(wanted, actual)).then(|| mismatch(basis()))
}

fn mismatch(basis: NodeBasis) -> RawFinding {
    RawFinding::new(FindingCode::InventoryMismatch, basis).advising(Advice::FixNodeOrInventory)
}

/// `present` are the devices that are there and not retired.
pub(crate) fn findings(
    expected: &ExpectedNode,
    inventory: &DeviceList,
    present: &[&Device],
) -> Vec<RawFinding> {
    let mut findings = Vec::new();
    let boards = Device::boards(present);
    let count = GpuCount { present: boards.len(), expected: expected.gpus };
    let is_short = boards.len() < expected.gpus as usize;
    // A mask or a broken runtime explains a shortfall, and neither is the hardware's fault.
    let has_answer =
        inventory.runtimes.iter().any(|runtime| runtime.state == RuntimeState::Answered);
    let is_broken = inventory.runtimes.iter().any(|runtime| runtime.state == RuntimeState::Broken);
    let is_certain = inventory.masks.is_empty()
        && !is_broken
        && (!present.is_empty() || (has_answer && inventory.cpus_left_out <= Some(0)));
    if is_short && is_certain {
        findings.push(
            RawFinding::new(FindingCode::DeviceMissing, NodeBasis::GpuCount(count))
                .advising(Advice::FindMissingGpu),
        );
    } else if is_short {
        findings.push(RawFinding::new(
            FindingCode::DeviceUnreachable,
            NodeBasis::GpusMayBeHidden(count),
        ));
    } else if (1..boards.len()).contains(&(expected.gpus as usize)) {
        findings.push(mismatch(NodeBasis::GpuCount(count)));
    }

    let is_same = |wanted: &str, actual: &str| wanted.eq_ignore_ascii_case(actual);
    let mut check = |property,
                     wanted: &Option<String>,
                     actual: fn(&Device) -> &str,
                     agree: &dyn Fn(&str, &str) -> bool| {
        let Some(wanted) = wanted else { return };
        let others: BTreeSet<_> =
            boards.iter().map(|board| actual(board)).filter(|own| !agree(wanted, own)).collect();
        findings.extend(others.into_iter().map(|own| {
            mismatch(NodeBasis::GpuDiffers { property, actual: own.into(), wanted: wanted.clone() })
        }));
    };
    check(GpuProperty::Model, &expected.model, |device| &device.model, &names_model);
    check(GpuProperty::Driver, &expected.driver, |device| &device.driver, &is_same);
    check(
        GpuProperty::Vbios,
        &expected.vbios,
        |device| device.vbios.as_deref().unwrap_or_default(),
        &is_same,
    );

    let is_here = |serial: &&String| {
        boards
            .iter()
            .any(|board| board.serial.as_ref().is_some_and(|own| is_same_serial(serial, own)))
    };
    let absent: Vec<_> =
        expected.serials.iter().filter(|serial| !is_here(serial)).cloned().collect();
    if !absent.is_empty() && !boards.is_empty() {
        findings.push(mismatch(NodeBasis::SerialsAbsent(absent)));
    }
    findings
}

#[cfg(test)]
mod tests {
    use gpufarm_model::DeviceKind;

    use super::*;
    use crate::tests::sim::{gpu, inventory};

    fn said(expected: ExpectedNode, inventory: &DeviceList) -> String {
        let findings = findings(&expected, inventory, &Vec::from_iter(&inventory.devices));
        let findings = findings.into_iter().map(|it| it.worded(&gpufarm_report::wording::ENGLISH));
        findings.map(|finding| format!("{}: {}", finding.code, finding.message)).collect()
    }

    #[test]
    fn each_difference_is_named() {
        let board = |id: &str| Device {
            serial: Some(format!("S{id}")),
            model: "NVIDIA H100 80GB".into(),
            ..gpu(id)
        };
        let node = inventory(vec![board("a"), board("b")]);
        let two = || ExpectedNode { gpus: 2, ..ExpectedNode::default() };
        let text = |text: &str| Some(text.to_owned());
        for (expected, told) in [
            (
                ExpectedNode {
                    model: text("h100"),
                    driver: text("1.0"),
                    serials: vec!["sb".into()],
                    ..two()
                },
                "",
            ),
            (
                ExpectedNode { gpus: 3, ..two() },
                "device_missing: the node has 2 GPUs, and should have 3",
            ),
            (
                ExpectedNode { gpus: 1, ..two() },
                "inventory_mismatch: the node has 2 GPUs, and should have 1",
            ),
            (
                ExpectedNode { model: text("H200"), ..two() },
                "inventory_mismatch: a GPU's model is NVIDIA H100 80GB, and should be H200",
            ),
            (
                ExpectedNode { driver: text("2.0"), ..two() },
                "inventory_mismatch: a GPU's driver is 1.0, and should be 2.0",
            ),
            (
                ExpectedNode { vbios: text("96"), ..two() },
                "inventory_mismatch: a GPU's VBIOS is unknown, and should be 96",
            ),
            (
                ExpectedNode { serials: vec!["Sz".into()], ..two() },
                "inventory_mismatch: no GPU here has the serial Sz",
            ),
        ] {
            assert_eq!(said(expected, &node), told);
        }
    }

    #[test]
    fn a_serial_that_a_spreadsheet_took_for_a_number_still_matches() {
        let serial = Some("0324218016512".into());
        let node = inventory(vec![Device { serial, ..gpu("a") }]);
        let list =
            |it: &str| ExpectedNode { gpus: 1, serials: vec![it.into()], ..Default::default() };
        assert_eq!(said(list("324218016512"), &node), "");
        assert!(said(list("24218016512"), &node).starts_with("inventory_mismatch"));
    }

    #[test]
    fn partitions_are_one_board_and_a_cpu_makes_up_for_no_gpu() {
        let partition = |id, slot: &str| Device { pci: slot.parse().ok(), ..gpu(id) };
        let cpu = Device { kind: DeviceKind::Cpu, ..gpu("c") };
        let node = inventory(vec![partition("a", "3b:00.0"), partition("b", "3b:00.1"), cpu]);
        assert_eq!(said(ExpectedNode { gpus: 1, ..ExpectedNode::default() }, &node), "");
    }

    #[test]
    fn a_shortfall_that_the_set_up_explains_blames_no_hardware() {
        let masked = DeviceList {
            masks: vec!["CUDA_VISIBLE_DEVICES=0".into()],
            ..inventory(vec![gpu("a")])
        };
        let mut broken = inventory(vec![Device { kind: DeviceKind::Cpu, ..gpu("c") }]);
        broken.runtimes[0].state = RuntimeState::Broken;
        for node in [masked, broken, DeviceList::default()] {
            assert!(
                said(ExpectedNode { gpus: 8, ..ExpectedNode::default() }, &node)
                    .starts_with("device_unreachable")
            );
        }
    }
}
