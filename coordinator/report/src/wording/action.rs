//! What an operator should do about a finding.

use gpufarm_model::{Advice, Class, Culprit, FindingCode, Remedy};

pub(super) fn action(advice: &Advice, code: FindingCode, triage: Option<Class>) -> String {
    use Advice::*;
    const RUN_PROFILE: &str = "run `farmctl submit` with this profile";
    let text: &str = match advice {
        OfRemedy => remedy(code.remedy()),
        OfSignal => of_signal(code),
        OfFailure { has_passed_since: false } => of_failure(code, triage),
        OfFailure { has_passed_since: true } => &format!(
            "it has passed since: if it was repaired, `farmctl clear` it, and if not, {}",
            of_failure(code, triage)
        ),
        OfPort(culprit) => &format!(
            "{}, and {}",
            of_port(*culprit),
            match code {
                FindingCode::PortCorrupt => "`farmctl clear` the node",
                _ => "run `farmctl submit --suite fabric` on it and two healthy nodes",
            }
        ),
        StartAgent => {
            "see that it is up and can reach the coordinator, and start its agent under this name"
        }
        StartAgentUnmasked => "start the agent without the mask",
        ReadTelemetryOrWaive => {
            "see why with `farmctl devices` on the node; `farmctl waive` excuses it"
        }
        FixNodeOrInventory => "fix the node, or correct the inventory",
        FindMissingGpu => {
            "look for the missing GPU with lspci, and reboot; reseat or return one that stays away"
        }
        ReseatOrRetire => {
            "drain and reboot the node, and reseat the GPU; if it was taken out, `farmctl retire` it"
        }
        InspectAfterReboot => {
            "read its BMC's log, check its power and cooling, and `farmctl clear` it"
        }
        CheckSpeed => "check its cooling, power and clock settings, and run the case again",
        ConfirmSlowness => "run the case again with this profile, to confirm it",
        FixFloorModel => "correct the floor's model, or add a floor for this device's",
        FixProfileModel => "correct the entry's model, or remove the entry",
        ReturnRepeatOffender => {
            "return the GPU with the archive from `farmctl evidence`, or `farmctl waive` this"
        }
        AddFloorForUnits => "add a floor with this device's `units`",
        RunQuick(node) => &format!("run `farmctl submit --nodes {node}`"),
        RunProfile(Some(node)) => &format!("{RUN_PROFILE} and --nodes {node}"),
        RunProfile(None) => RUN_PROFILE,
        RunOnWholeNode => {
            "no other GPU has passed the case here: run `farmctl run` on the whole node"
        }
        SeeLocalRun => "see why with `farmctl run`",
    };
    text.into()
}

pub fn remedy(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::Watch => "watch it, and run a burn-in when the node is free",
        Remedy::Test => "test it with `farmctl submit`",
        Remedy::MendSetup => "fix the node's set-up, which `farmctl devices` shows there",
        Remedy::ResetGpu => "drain the node, reset the GPU, and test again",
        Remedy::Reboot => "drain and reboot the node, and test again",
        Remedy::CheckCooling => "check the cooling, and test again",
        Remedy::CheckPower => "check the power supply and its cables, and test again",
        Remedy::Reseat => "drain the node, reseat the GPU and its links, and test again",
        Remedy::ReturnToVendor => {
            "drain the node, and return the GPU with the archive from `farmctl evidence`"
        }
    }
}

fn of_port(culprit: Culprit) -> &'static str {
    match culprit {
        Culprit::Adapter => "its link counted no error, so reseat or replace the adapter",
        Culprit::Cable => {
            "its link counted errors, so clean or replace the cable and its transceivers"
        }
        Culprit::Switch => {
            "its link is clean, so look at the switch's port, its VLAN or partition, and any firewall"
        }
    }
}

fn of_failure(code: FindingCode, triage: Option<Class>) -> &'static str {
    use FindingCode::*;
    match (code, triage) {
        (_, Some(Class::Software)) => {
            "peers fail alike, so fix the driver or the runtime, and test again"
        }
        (WrongAnswer, Some(Class::Intermittent)) => {
            "drain the node and run a burn-in; return the GPU if that fails, or else \
             `farmctl clear` it"
        }
        (WrongAnswer, Some(Class::Inconclusive) | None) => {
            "drain the node, and replay the case on a peer; if that passes, return this GPU"
        }
        (SiteTest | SiteNodeTest, _) => "drain the node, and read the test's output in its result",
        (SiteGroupTest, _) => {
            "read the test's output in its result, and run it again beside a node that has passed"
        }
        (CollectiveFailed, _) => {
            "drain and reboot the node, and run `farmctl submit --profile diagnose`"
        }
        (HostMemoryError | SocketFallback | FabricSuspect, _) => of_signal(code),
        _ => remedy(code.remedy()),
    }
}

/// For the codes whose remedy alone would mislead.
fn of_signal(code: FindingCode) -> &'static str {
    use FindingCode::*;
    match code {
        EccOff => "switch ECC on with the vendor's tool, and reboot",
        UncorrectableError => {
            "drain the node, reset the GPU (AMD's counts last until a reboot), and test again"
        }
        FabricFailed => {
            "drain the node, read the fabric manager's log, and reboot; if the fault returns, \
             have the switch or the baseboard serviced"
        }
        FabricNotReady => "start the fabric manager, or read its log",
        FabricDegraded => "read the fabric manager's log, and run a burn-in when the node is free",
        HiveError => "drain and reboot the node; suspect only a GPU that has a finding of its own",
        InforomCorrupt => "ask the vendor to reflash the InfoROM, or to replace the GPU",
        LinkErrors => "run a burn-in when the node is free, and reseat the GPU if that fails",
        FewerLinks => {
            "fit or reseat its bridges, or give the node's `expected_links` in the inventory"
        }
        LowPowerLimit => {
            "raise the limit, or give the node's `expected_power_limit` in the inventory"
        }
        PowerLimitLowered => {
            "if that is meant, give the node's `expected_power_limit` in the inventory"
        }
        PcieNarrow => {
            "if the slot is wider, give the node's `expected_pcie_width` in the inventory"
        }
        PortDown => {
            "check its cable and its switch's port; if it is no longer used, `farmctl clear` the node"
        }
        PartMissing => {
            "drain the node, and reseat or replace the part; if it was taken out, `farmctl clear` \
             the node"
        }
        PortFlapping | PortErrors => {
            "clean or replace its cable and transceivers, and `farmctl clear` the node"
        }
        FewerParts => {
            "look for the part or its cable; if the node is built so, give its `ports` in the \
             inventory, or its own `product` label"
        }
        SlowPart => {
            "reseat the part and its cable; if that is its speed now, `farmctl clear` the node"
        }
        HostMemoryError => "drain the node, replace the DIMM, and `farmctl clear` the node",
        MachineCheck => {
            "drain the node, read its BMC's log, have the part replaced, and `farmctl clear` the node"
        }
        PcieError => {
            "drain the node, reseat the device or its riser, reboot, and `farmctl clear` it"
        }
        DriveFailed => "replace the drive, and `farmctl clear` the node",
        HostErrors => "read the BMC's log, and have the part reseated or replaced if it goes on",
        AdapterAlarm => "check the airflow over the adapter, and its slot's power",
        OldFirmware => "bring its firmware up to the others'",
        AcsOn => "switch ACS off in the BIOS, or on those bridges at each boot",
        PortsUnseen => "load the RDMA driver, let the agent see /sys, or correct --port",
        SocketFallback => {
            "install the library's RDMA provider or plug-in, and check NCCL_NET and NCCL_IB_*"
        }
        FabricSuspect => "run `farmctl submit --suite fabric` on it and two healthy nodes",
        BadPath => "check those switches, and the cables between them",
        FailedBefore => "nothing, unless it fails again",
        PastErrors => "nothing, unless they go on",
        UnlikePeers => "nothing, if that is meant",
        HostSetting => "change the setting, if the node runs jobs across nodes",
        PersistenceOff => "start nvidia-persistenced",
        DeviceUnreachable => "free a DRM minor by unloading another display driver, and reboot",
        NotChecked => "`farmctl devices` on the node shows what each source answered",
        _ => remedy(code.remedy()),
    }
}
