use gpufarm_model::{
    Access, Backend, BoardState, Device, DeviceKind, Inventory, Level, LibraryAttempt, LogKind,
    LogLine, Reading, Runtime, RuntimeState, Unread, Vitals,
};

use super::{enumeration, message};
use crate::pb;

enumeration!(Backend => pb::Backend { Hip, OpenCl = Opencl });
enumeration!(DeviceKind => pb::DeviceKind { Gpu, Cpu });
enumeration!(RuntimeState => pb::RuntimeState { Answered, Absent, Broken });
enumeration!(BoardState => pb::BoardState { Answering, Silent, Lost, NeedsReset });
enumeration!(LogKind => pb::LogKind {
    Xid, OffTheBus, Reset, Uncorrectable, Sxid, InitFailed, HiveError, LinkError, BadPageLimit,
    BadPageWarning, Overheated, Throttled, ResetFailed, RingReset, PcieError
});
enumeration!(Unread => pb::Unread { Failed, Denied, Missing, UnknownFormat, Busy, HostOnly });

message!(Access => pb::Access { backend, runtime });
message!(Device => pb::Device {
    id, kind, model, pci, serial, vbios, driver, memory_bytes, compute_units, access, obstacle,
});
message!(LibraryAttempt => pb::LibraryAttempt { library, answer, cure });
message!(Runtime => pb::Runtime { backend, state, attempts });
message!(Inventory => pb::Inventory { devices, runtimes, masks, cpus_left_out });
message!(Reading => pb::Reading {
    pci, uuid, model, serial, vbios, driver, state, gauges, unread, device_files,
});
message!(Vitals => pb::Vitals { boards, trouble, unnamed, not_checked, host });
message!(Level => pb::Level { least, mean, most });
message!(LogLine => pb::LogLine { boot, sequence, pci, kind, xid, text });
