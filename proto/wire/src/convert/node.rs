use gpufarm_model::{
    Backend, BackendAccess, BoardReading, BoardState, Device, DeviceKind, DeviceList, Level,
    LibraryAttempt, LogKind, LogLine, Runtime, RuntimeState, TelemetrySnapshot, Unread,
};

use super::{enumeration, message};
use crate::pb;

enumeration!(Backend => pb::Backend { Hip, OpenCl = Opencl });
enumeration!(DeviceKind => pb::DeviceKind { Gpu, Cpu });
enumeration!(RuntimeState => pb::RuntimeState { Answered, Absent, Broken });
enumeration!(BoardState => pb::BoardState { Answering, Silent, Lost, NeedsReset });
enumeration!(LogKind => pb::LogKind {
    Xid, OffTheBus, Reset, Uncorrectable, Sxid, InitFailed, HiveError, LinkError, BadPageLimit,
    BadPageWarning, Overheated, Throttled, ResetFailed, RingReset, PcieError,
    PcieUncorrected, PcieCorrected, MachineCheck, MemoryUncorrected, HostCorrected, AdapterAlarm,
    DriveReset, DriveFailed
});
enumeration!(Unread => pb::Unread { Failed, Denied, Missing, UnknownFormat, Busy, HostOnly });

message!(BackendAccess => pb::Access { backend, runtime });
message!(Device => pb::Device {
    id, kind, model, pci, serial, vbios, driver, memory_bytes, compute_units, access, unusable_reason = obstacle,
});
message!(LibraryAttempt => pb::LibraryAttempt { library, answer, hint = cure });
message!(Runtime => pb::Runtime { backend, state, attempts });
message!(DeviceList => pb::Inventory { devices, runtimes, masks, cpus_left_out });
message!(BoardReading => pb::Reading {
    pci, uuid, model, serial, vbios, driver, state, gauges, unread, device_files, nvlink_domain,
});
message!(TelemetrySnapshot => pb::Vitals {
    boards, read_error = trouble, unnamed, not_checked, product = host, host = server,
    is_host_silent = is_server_silent, ports,
});
message!(Level => pb::Level { min = least, mean, max = most });
message!(LogLine => pb::LogLine { boot, sequence, pci, kind, xid, text });
