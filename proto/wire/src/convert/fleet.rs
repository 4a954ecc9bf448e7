use gpufarm_model::{
    AdminAction, BoardEvent, Decided, Decision, Declaration, DeviceQualification, EventKind,
    ExpectedNode, Floor, FloorUse, History, HistoryRequest, NodeQualification, Note, Qualification,
    QualifyRequest, Waiver, WaiverTerms,
};

use super::{enumeration, message};
use crate::pb;

enumeration!(AdminAction => pb::Act { Clear, Hold, Release, Retire, Reinstate, Waive, RevokeWaiver });
enumeration!(EventKind => pb::EventKind {
    Arrived, Vanished, Changed, Tested, Failed, Diagnosed, Logged, Alarmed, Decided
});

message!(ExpectedNode => pb::Expectation { gpus, ports, model, driver, vbios, serials, labels });
message!(Declaration => pb::Declaration { nodes, expectation, blank });
message!(WaiverTerms => pb::WaiverTerms { owner, expires, suites, codes });
message!(Decision => pb::Decision { act, subject, reason, terms });
message!(Decided => pb::Decided { nodes, device, waiver, cleared, withdrawn });
message!(Note => pb::Note { reason, since });
message!(Waiver => pb::Waiver { number, device, reason, terms });
message!(BoardEvent => pb::BoardEvent { at, node, kind, message, run, results, reading } local measures);
message!(HistoryRequest => pb::GetHistoryRequest { subject = device, nodes, since });
message!(History => pb::History { device, node, events });
message!(QualifyRequest => pb::QualifyRequest { selection, nodes, since });
message!(DeviceQualification => pb::DeviceStanding {
    id, kind, model, serial, passed, unsupported, waived, open, load, has_baseline, reasons,
});
message!(NodeQualification => pb::NodeStanding { name, verdict, reasons, devices, waivers, notices, has_fabric_pass, is_away });
message!(Floor => pb::Floor { model, units, cases, metric, min = least, max = most });
message!(FloorUse => pb::FloorUse { floor, devices, is_model_known });
message!(Qualification => pb::Qualification { title, hash, cases, suites, peer_gap, fabric, duration, at, floors, models, nodes });
