//! What is wrong with a node as a whole, or with the list of its devices.

use gpufarm_model::text::counted;
use gpufarm_model::{GpuCount, GpuProperty, NodeBasis};

use super::finding::ago;

pub(super) fn basis(basis: &NodeBasis) -> String {
    use NodeBasis::*;
    match basis {
        NeverConnected => "its agent has never connected".into(),
        Rebooted { ago: time, outage } => {
            format!("the node was back from a reboot {}; {outage}", ago(*time))
        }
        FellSilent { ago: time } => format!("the node fell silent in mid-test {}", ago(*time)),
        Logged(line) => format!("the kernel logged: {line}"),
        Unread(text) | DeviceUnusable(Some(text)) => text.clone(),
        DeviceUnusable(None) => "no runtime can use the device".into(),
        DeviceVanished { ago: time } => format!("the device vanished {}", ago(*time)),
        DeviceMasked(masks) => {
            format!("the device is not listed while {} is set", masks.join(" and "))
        }
        RuntimeStopped { ago: time, breakage } => {
            let how = breakage.as_ref().map(|how| format!(": {}", super::reason(how)));
            let (ago, how) = (ago(*time), how.unwrap_or_default());
            format!("the runtime that listed it stopped working {ago}{how}")
        }
        NoGpuListed => "no source of telemetry lists a GPU".into(),
        GpuCount(count) => gpu_count(*count),
        GpusMayBeHidden(count) => hidden_gpus(*count),
        GpuDiffers { property, actual, wanted } => {
            let property = match property {
                GpuProperty::Model => "model",
                GpuProperty::Driver => "driver",
                GpuProperty::Vbios => "VBIOS",
            };
            let actual = if actual.is_empty() { "unknown" } else { actual };
            format!("a GPU's {property} is {actual}, and should be {wanted}")
        }
        SerialsAbsent(serials) => format!("no GPU here has the serial {}", serials.join(" or ")),
        ChassisDiffers { actual, wanted } => {
            format!("the chassis has the serial {actual}, and should have {wanted}")
        }
    }
}

pub(super) fn gpu_count(GpuCount { present, expected }: GpuCount) -> String {
    format!("the node has {}, and should have {expected}", counted(present, "GPU"))
}

pub(super) fn hidden_gpus(count: GpuCount) -> String {
    format!("{}, but its set-up may hide some", gpu_count(count))
}
