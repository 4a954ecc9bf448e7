//! The reasons for a state of health, each with a stable code and a remedy.

use serde::Serialize;

use crate::str_enum;
use crate::{Advice, Basis, Class, Health, PortName, ResultId, Subject, Wording};

str_enum! {
    /// The kind of action that a finding calls for.
    pub enum Remedy as "remedy" {
        Watch = "watch",
        Test = "test",
        MendSetup = "mend_setup",
        ResetGpu = "reset_gpu",
        Reboot = "reboot",
        CheckCooling = "check_cooling",
        CheckPower = "check_power",
        Reseat = "reseat",
        ReturnToVendor = "return_to_vendor",
    }
}

/// Declares each code once, with its state, its remedy and its meaning.
macro_rules! finding_codes {
    ($($variant:ident = $word:literal, $state:ident, $remedy:ident, $meaning:literal;)+) => {
        str_enum! {
            /// The stable name of a reason. Scripts may rely on these.
            pub enum FindingCode as "finding code" {
                $(#[doc = $meaning] $variant = $word),+
            }
        }

        impl FindingCode {
            /// The best state that a device or node with this finding can have.
            pub fn state(self) -> Health {
                match self { $(Self::$variant => Health::$state),+ }
            }

            pub fn remedy(self) -> Remedy {
                match self { $(Self::$variant => Remedy::$remedy),+ }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning),+ }
            }
        }
    };
}

finding_codes! {
    WrongAnswer = "wrong_answer", Unhealthy, ReturnToVendor, "A case got wrong data back";
    RemapFailed = "remap_failed", Unhealthy, ReturnToVendor, "Bad memory could not be retired";
    MemoryWornOut = "memory_worn_out", Unhealthy, ReturnToVendor, "Lasting memory errors have passed the vendor's limit";
    CorrectedErrors = "corrected_errors", Unhealthy, ReturnToVendor, "ECC corrected more errors in a case than the profile allows";
    DeviceMissing = "device_missing", Unhealthy, Reboot, "A GPU that was there is gone";
    OffTheBus = "off_the_bus", Unhealthy, Reboot, "The driver lost contact with a GPU";
    InitFailed = "init_failed", Unhealthy, Reboot, "The driver could not start a GPU";
    Unresponsive = "unresponsive", Unhealthy, Reboot, "A telemetry call about a GPU does not return, or its temperature or ECC readings keep failing";
    NeedsReboot = "needs_reboot", Unhealthy, Reboot, "The driver reported an error that takes a reboot to clear";
    UncorrectableError = "uncorrectable_error", Unhealthy, ResetGpu, "ECC met an error that it could not correct";
    NeedsReset = "needs_reset", Unhealthy, ResetGpu, "The driver reported an error that takes a reset to clear";
    HiveError = "hive_error", Unhealthy, Reboot, "amdgpu reported a fatal error among linked GPUs, without naming its source";
    DeviceFault = "device_fault", Unhealthy, ResetGpu, "The runtime reported a fault during a case";
    Hang = "hang", Unhealthy, ResetGpu, "A case did not return from the device";
    Crash = "crash", Unhealthy, ResetGpu, "A worker died while it called the device";
    Overheated = "overheated", Unhealthy, CheckCooling, "A GPU or its memory passed its temperature limit";
    ThermalSlowdown = "thermal_slowdown", Unhealthy, CheckCooling, "Heat held the clocks down";
    PowerBrake = "power_brake", Unhealthy, CheckPower, "The power supply held the clocks down";
    PowerFault = "power_fault", Unhealthy, CheckPower, "A board's power cable is not connected";
    HardwareSlowdown = "hardware_slowdown", Unhealthy, CheckPower, "The board held its clocks at half or less";
    OutOfLimit = "out_of_limit", Unhealthy, CheckCooling, "A metric was outside the profile's limit";
    LinkDown = "link_down", Unhealthy, Reseat, "An NVLink or xGMI link is down, or failed";
    FabricFailed = "fabric_failed", Unhealthy, Reboot, "The NVLink fabric or one of its switches has failed";
    BadLink = "bad_link", Unhealthy, Reseat, "Copies between two GPUs came out wrong";
    PcieDegraded = "pcie_degraded", Unhealthy, Reseat, "PCIe ran below its width or generation under load";
    PortDown = "port_down", Unhealthy, Reseat, "A network port that was up, or is meant to be, is down or gone";
    PortDead = "port_dead", Unhealthy, Reseat, "A network port is up, but carries nothing";
    PortCorrupt = "port_corrupt", Unhealthy, ReturnToVendor, "A network port delivered wrong data";
    CollectiveFailed = "collective_failed", Unhealthy, Reboot, "A collective hangs or fails within the node, or with it and not without it";
    PartMissing = "part_missing", Unhealthy, Reseat, "The node has fewer ports, cores, DIMMs or drives, or less memory, than it had or than the inventory says";
    HostMemoryError = "host_memory_error", Unhealthy, ReturnToVendor, "The host's memory had an error that could not be corrected";
    MachineCheck = "machine_check", Unhealthy, ReturnToVendor, "A CPU reported an error that could not be corrected";
    PcieError = "pcie_error", Unhealthy, Reseat, "A PCIe device reported an error that could not be corrected";
    DriveFailed = "drive_failed", Unhealthy, ReturnToVendor, "The driver has given up on an NVMe drive";
    SiteTest = "site_test", Unhealthy, Watch, "A site test failed on a GPU";
    SiteNodeTest = "site_node_test", Unhealthy, Watch, "A node-wide site test failed";
    Slow = "slow", Degraded, CheckCooling, "A metric stays far behind the peers'";
    InventoryMismatch = "inventory_mismatch", Degraded, MendSetup, "A model, serial, version or count differs from the inventory";
    RecurringHangs = "recurring_hangs", Degraded, Watch, "Hangs, crashes or resets keep returning";
    RepeatOffender = "repeat_offender", Degraded, ReturnToVendor, "A GPU has failed and been cleared three times in 180 days";
    Rebooted = "rebooted", Degraded, CheckPower, "The node went down in the middle of a test";
    Silent = "silent", Degraded, Reboot, "The node stopped answering in the middle of a test";
    RemapPending = "remap_pending", Degraded, ResetGpu, "Bad memory, or a bad unit, waits for a reset to be retired";
    ContainedError = "contained_error", Degraded, ResetGpu, "An uncorrectable error ended one application, and was contained";
    InforomCorrupt = "inforom_corrupt", Degraded, ReturnToVendor, "The board's record of its errors is corrupt";
    MemoryWearing = "memory_wearing", Degraded, Watch, "Memory has many corrected errors, is being retired, or is short of spares";
    LinkErrors = "link_errors", Degraded, Watch, "A link that stays up keeps correcting errors, or PCIe had to recover";
    FabricDegraded = "fabric_degraded", Degraded, Watch, "The NVLink fabric has lost bandwidth, or is recovering";
    FewerLinks = "fewer_links", Degraded, Reseat, "A GPU has fewer links up than on most like nodes";
    LowPowerLimit = "low_power_limit", Degraded, MendSetup, "A power limit is below the inventory's, the neighbours' or that of most like nodes";
    Throttled = "throttled", Degraded, CheckCooling, "The driver logged a slowdown for heat";
    ReadingFailed = "reading_failed", Degraded, ResetGpu, "A reading gave an error, and another when it was repeated";
    GpuWasReset = "gpu_was_reset", Degraded, Watch, "The driver reset a GPU";
    PortFlapping = "port_flapping", Degraded, Reseat, "A network port keeps losing its link";
    PortErrors = "port_errors", Degraded, Reseat, "A network port's error counters are rising";
    PortSlow = "port_slow", Degraded, Reseat, "A network port is slow with every partner";
    SocketFallback = "socket_fallback", Degraded, MendSetup, "NCCL or RCCL fell back to sockets, although the node has RDMA ports";
    AdapterAlarm = "adapter_alarm", Degraded, CheckCooling, "A network adapter is too hot, or short of power";
    HostErrors = "host_errors", Degraded, Watch, "Host memory or PCIe keeps correcting errors, memory was retired, or a drive was reset";
    FewerParts = "fewer_parts", Degraded, Reseat, "The node has fewer ports up, or fewer parts, than like nodes or its own like parts suggest";
    SlowPart = "slow_part", Degraded, Reseat, "A port, a PCIe link or a DIMM runs slower than it did, or than its likes do";
    OldFirmware = "old_firmware", Degraded, MendSetup, "A BIOS, an adapter or a drive has older firmware than its likes";
    AcsOn = "acs_on", Degraded, MendSetup, "On bare metal, ACS sends the traffic between a GPU and its adapter round by the CPU";
    EccOff = "ecc_off", Degraded, MendSetup, "ECC is switched off, so memory errors pass unseen";
    TelemetryBlocked = "telemetry_blocked", Degraded, Reboot, "Telemetry hangs or fails for the whole node";
    SiteGroupTest = "site_group_test", Unknown, Test, "A site test failed on several nodes, and any of them may be at fault";
    FabricSuspect = "fabric_suspect", Unknown, Test, "A test between nodes failed, and it is not known which of them is at fault";
    DeviceUnreachable = "device_unreachable", Unknown, MendSetup, "The node's set-up keeps a GPU from being tested";
    TelemetryMissing = "telemetry_missing", Unknown, MendSetup, "A GPU's temperature or ECC counters cannot be read";
    PortsUnseen = "ports_unseen", Unknown, MendSetup, "Ports are expected, but the node's set-up keeps them from being seen";
    FabricNotReady = "fabric_not_ready", Unknown, MendSetup, "GPUs have yet to join the NVLink fabric";
    SoftwareFault = "software_fault", Unknown, MendSetup, "A case fails alike on peers, so the driver or the runtime is at fault";
    NeverConnected = "never_connected", Unknown, MendSetup, "The inventory has the node, but its agent has never connected";
    ShortLoad = "short_load", Unknown, Test, "A device has been under load for less time than qualification requires";
    NoDevices = "no_devices", Unknown, MendSetup, "The node has nothing to test";
    Untested = "untested", Unknown, Test, "Some required cases have yet to pass";
    EvidenceStale = "evidence_stale", Unknown, Test, "The last pass is too old";
    DriverChanged = "driver_changed", Unknown, Test, "The last pass was on another driver";
    NotChecked = "not_checked", Healthy, MendSetup, "Something could not be read, so nothing is known of it";
    DriverEvent = "driver_event", Healthy, Watch, "The driver logged an event that proves no fault of the hardware";
    UnknownXid = "unknown_xid", Healthy, Watch, "The driver logged an Xid that this version has no rule for";
    PersistenceOff = "persistence_off", Healthy, MendSetup, "Persistence mode is off, so ECC counts may not last";
    PcieNarrow = "pcie_narrow", Healthy, Watch, "PCIe is below the board's width, in a slot whose own width is unknown";
    PowerLimitLowered = "power_limit_lowered", Healthy, Watch, "The whole node has a power limit below the default";
    FailedBefore = "failed_before", Healthy, Watch, "A GPU has failed and been cleared in the last 180 days";
    PastErrors = "past_errors", Healthy, Watch, "A port or the host has counted or logged errors, which is no fault unless they go on";
    BadPath = "bad_path", Healthy, Watch, "A port is healthy, but a path from it through the switches is not";
    UnlikePeers = "unlike_peers", Healthy, Watch, "A version or a setting differs from that of like nodes or like parts";
    HostSetting = "host_setting", Healthy, MendSetup, "GPUDirect, the IOMMU's mode or the locked-memory limit may slow NCCL";
    Unrecognised = "unrecognised", Unknown, Watch, "A code that this version does not know";
}

impl FindingCode {
    /// Whether it marks the node, since the GPUs that show it need not be at fault.
    pub fn is_of_node(self) -> bool {
        use FindingCode::*;
        matches!(self, FabricFailed | FabricDegraded | FabricNotReady | HiveError)
    }
}

/// One reason for a state, or a notice, as it is reported.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: FindingCode,
    pub state: Health,
    pub message: String,
    pub remedy: Remedy,
    /// What the operator should do, in words.
    pub action: String,
    /// The result that shows it, if one does.
    pub result: Option<ResultId>,
    /// What triage made of that result.
    pub triage: Option<Class>,
    /// The network ports that it is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortName>,
}

impl Finding {
    /// A notice is odd but proves nothing. It changes no state, verdict or exit code.
    pub fn is_notice(&self) -> bool {
        self.state == Health::Healthy
    }
}

/// A finding as the core raises it, before it is put into words.
#[derive(Debug, Clone, PartialEq)]
pub struct RawFinding {
    pub code: FindingCode,
    /// Its code's, unless the site has a severity of its own for that.
    pub state: Health,
    pub subject: Option<Subject>,
    pub basis: Basis,
    pub advice: Advice,
    pub result: Option<ResultId>,
    pub triage: Option<Class>,
}

impl RawFinding {
    pub fn new(code: FindingCode, basis: impl Into<Basis>) -> Self {
        let (state, basis, advice) = (code.state(), basis.into(), Advice::OfRemedy);
        Self { code, state, subject: None, basis, advice, result: None, triage: None }
    }

    pub fn is_notice(&self) -> bool {
        self.state == Health::Healthy
    }

    /// Gives more exact advice than the remedy does.
    pub fn advising(self, advice: Advice) -> Self {
        Self { advice, ..self }
    }

    pub fn about(self, subject: impl Into<Subject>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    pub fn worded(self, wording: &Wording) -> Finding {
        let Self { code, state, result, triage, .. } = self;
        let (message, action) =
            ((wording.finding)(&self), (wording.action)(&self.advice, code, triage));
        let ports = if let Some(Subject::Ports(ports)) = self.subject { ports } else { Vec::new() };
        Finding { code, state, message, remedy: code.remedy(), action, result, triage, ports }
    }
}
