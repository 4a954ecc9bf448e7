//! Finds the node's devices, and joins what each back end and telemetry say of them.

use std::time::Duration;

use gpufarm_model::{
    Backend, BoardReading, BoardState, Device, DeviceKind, DeviceList, Gauge, LibraryAttempt,
    NodeName, PciAddress, Runtime, RuntimeState, TelemetrySnapshot, format_duration,
};
use gpufarm_pipe::{Enumeration, Sample, WorkerRequest};
use tokio::time::timeout;

use crate::child::Spawner;

const DEADLINE: Duration = Duration::from_secs(90);
const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";
const MASKS: [&str; 4] =
    [CUDA_MASK, "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// What was found on the node, and how.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Discovery {
    pub inventory: DeviceList,
    /// The CPU devices that want `--include-cpu`.
    pub left_out: Vec<Device>,
    /// The sources of telemetry that were tried.
    pub telemetry: Vec<LibraryAttempt>,
}

pub struct Discoverer {
    pub spawner: Spawner,
    pub name: NodeName,
    pub include_cpu: bool,
}

impl Discoverer {
    pub async fn enumerate(&self, visible: Option<&str>) -> [Enumeration; 2] {
        let both = tokio::join!(
            self.survey_one(Backend::Hip, visible),
            self.survey_one(Backend::OpenCl, visible)
        );
        both.into()
    }

    async fn survey_one(&self, backend: Backend, visible: Option<&str>) -> Enumeration {
        let job = WorkerRequest::Enumeration { node: self.name.clone(), backend };
        let answer = match self.spawner.spawn(&job, visible).await {
            Err(error) => error.to_string(),
            Ok(mut worker) => match (timeout(DEADLINE, worker.next()).await, worker.end().await) {
                (Ok(Some(enumerate)), _) => return enumerate,
                (Ok(None), exit) => format!("listing its devices crashed ({exit})"),
                (Err(_), _) => {
                    format!("listing its devices took over {}", format_duration(DEADLINE))
                }
            },
        };
        let hint = Some("look for GPU errors in the kernel's log, and reboot the node".into());
        let attempts =
            vec![LibraryAttempt { library: format!("the {backend} runtime"), answer, hint }];
        Enumeration {
            runtime: Runtime { backend, state: RuntimeState::Broken, attempts },
            devices: vec![],
        }
    }

    pub fn conclude(&self, enumerations: [Enumeration; 2], sample: &Sample) -> Discovery {
        let mask = |name| Some(format!("{name}={}", std::env::var_os(name)?.to_string_lossy()));
        let masks: Vec<_> = MASKS.into_iter().filter_map(mask).collect();
        let runtimes = enumerations.iter().map(|enumerate| enumerate.runtime.clone()).collect();
        let mut devices = join(enumerations, &sample.snapshot, !masks.is_empty());
        let is_left_out = |device: &mut Device| device.kind == DeviceKind::Cpu && !self.include_cpu;
        let left_out: Vec<_> = devices.extract_if(.., is_left_out).collect();
        let cpus_left_out = (!self.include_cpu).then_some(left_out.len() as u32);
        let inventory = DeviceList { devices, runtimes, masks, cpus_left_out };
        Discovery { inventory, left_out, telemetry: sample.sources.clone() }
    }
}

fn nvidia_uuid(board: &BoardReading) -> Option<&str> {
    // AMD's have no dashes but the first.
    board.uuid.as_deref().filter(|uuid| uuid.matches('-').count() == 5)
}

/// One GPU that is in MIG mode or off the bus can hide all the others from CUDA, so then a mask
/// names those.
pub fn mask_of_usable(snapshot: &TelemetrySnapshot) -> Option<String> {
    let nvidia = snapshot.boards.iter().filter(|board| nvidia_uuid(board).is_some());
    let (unusable, usable): (Vec<_>, Vec<_>) =
        nvidia.partition(|board| board.shows(Gauge::MigOn) || board.state == BoardState::Lost);
    let needed = !unusable.is_empty() || (!snapshot.is_complete() && !usable.is_empty());
    (needed && std::env::var_os(CUDA_MASK).is_none())
        .then(|| usable.into_iter().filter_map(nvidia_uuid).collect::<Vec<_>>().join(","))
}

/// A mask of just these NVIDIA GPUs, so that their worker never touches a sick neighbour.
pub fn mask_of(devices: &[Device], snapshot: &TelemetrySnapshot) -> Option<String> {
    let uuid = |device: &Device| {
        // A board's own UUID would pick its first MIG instance, and not the operator's.
        let board = snapshot.of(device).filter(|board| !board.shows(Gauge::MigOn))?;
        nvidia_uuid(board).filter(|uuid| *uuid == device.id.as_str())
    };
    Some(devices.iter().map(uuid).collect::<Option<Vec<_>>>()?.join(","))
}

/// One device for each that the back ends list. Unless the node is `masked`, also one for each board
/// that only telemetry knows, so that it shows as untested instead of not at all.
fn join(
    [hip, opencl]: [Enumeration; 2],
    snapshot: &TelemetrySnapshot,
    masked: bool,
) -> Vec<Device> {
    // AMD's OpenCL ignores the masks that are meant for HIP.
    let hip_decides = masked && hip.runtime.state == RuntimeState::Answered;
    let mut devices = hip.devices;
    for device in opencl.devices {
        let in_same_slot = |known: &Device| known.pci.is_some() && known.pci == device.pci;
        let by_id = devices.iter().position(|known| known.id == device.id);
        let Some(index) = by_id.or_else(|| devices.iter().position(in_same_slot)) else {
            // Without KFD's topology, AMD's OpenCL does not know its devices' PCI domains.
            let but_for_domain = |known: &Device| {
                known.pci.is_some_and(|pci| Some(PciAddress { domain: 0, ..pci }) == device.pci)
            };
            if devices.iter().any(|known| known.model == device.model && but_for_domain(known)) {
                continue;
            }
            if !(hip_decides && device.kind == DeviceKind::Gpu) {
                devices.push(device);
            }
            continue;
        };
        let known = &mut devices[index];
        let new_ways: Vec<_> =
            device.access.into_iter().filter(|way| !known.has(way.backend)).collect();
        known.access.extend(new_ways);
        known.unusable_reason = known.unusable_reason.take().or(device.unusable_reason);
    }
    for device in &mut devices {
        if let Some(board) = snapshot.of(device) {
            (device.serial, device.vbios) = (board.serial.clone(), board.vbios.clone());
            device.driver = board.driver.clone().unwrap_or_else(|| device.driver.clone());
        }
    }
    let is_unlisted = |board: &&BoardReading| {
        !masked && board.state == BoardState::Answering && !devices.iter().any(|d| board.is_of(d))
    };
    let unlisted = snapshot.boards.iter().filter(is_unlisted);
    let unlisted: Vec<_> = unlisted.filter_map(|board| unusable(board, &hip.runtime)).collect();
    devices.extend(unlisted);
    devices.sort_by_key(|device| (device.kind, device.pci));
    devices
}

/// Why HIP does not list a board that its driver knows, and the cure.
fn unusable_reason(board: &BoardReading, hip: &Runtime) -> String {
    if board.shows(Gauge::MigOn) {
        let hint = "switch that off, or name one instance in CUDA_VISIBLE_DEVICES";
        return format!("the GPU is in MIG mode: {hint}");
    }
    let own = if nvidia_uuid(board).is_some() { "libcuda" } else { "libamdhip" };
    let complaints = || hip.attempts.iter().filter(|attempt| attempt.hint.is_some());
    let complaint = complaints()
        .find(|attempt| attempt.library.contains(own))
        .or_else(|| complaints().find(|_| hip.state == RuntimeState::Broken));
    match complaint {
        Some(LibraryAttempt { library, answer, hint: Some(hint) }) => {
            format!("no runtime can use the GPU ({library}: {answer}); {hint}")
        }
        _ => "its driver knows the GPU, but no runtime lists it: run `farmctl devices` on the node"
            .into(),
    }
}

fn unusable(board: &BoardReading, hip: &Runtime) -> Option<Device> {
    Some(Device {
        id: board.uuid.as_ref()?.parse().ok()?,
        kind: DeviceKind::Gpu,
        model: board.model.clone().unwrap_or_default(),
        pci: Some(board.pci),
        serial: board.serial.clone(),
        vbios: board.vbios.clone(),
        driver: board.driver.clone().unwrap_or_default(),
        memory_bytes: 0,
        compute_units: 0,
        access: Vec::new(),
        unusable_reason: Some(unusable_reason(board, hip)),
    })
}

#[cfg(test)]
mod tests {
    use gpufarm_model::BackendAccess;

    use super::*;

    fn uuid(bus: u8) -> String {
        format!("GPU-0000000{bus}-0000-0000-0000-000000000000")
    }

    fn board(bus: u8, mig: bool) -> BoardReading {
        let (uuid, serial) = (Some(uuid(bus)), Some(format!("S{bus}")));
        let gauges = [(Gauge::MigOn, mig.into())].into();
        BoardReading {
            uuid,
            serial,
            gauges,
            ..BoardReading::new(format!("{bus}:00.0").parse().unwrap())
        }
    }

    fn answered(backend: Backend, devices: Vec<Device>) -> Enumeration {
        let runtime = Runtime { backend, state: RuntimeState::Answered, attempts: vec![] };
        Enumeration { runtime, devices }
    }

    fn both(hip: Vec<Device>, opencl: Vec<Device>) -> [Enumeration; 2] {
        [answered(Backend::Hip, hip), answered(Backend::OpenCl, opencl)]
    }

    fn listed(bus: u8, id: &str, backend: Backend) -> Device {
        let access = vec![BackendAccess { backend, runtime: String::new() }];
        let bare = unusable(&board(bus, false), &answered(backend, vec![]).runtime).unwrap();
        Device { id: id.parse().unwrap(), access, serial: None, unusable_reason: None, ..bare }
    }

    #[test]
    fn a_gpu_that_both_back_ends_list_is_one_device() {
        let hip = vec![listed(1, &uuid(1), Backend::Hip), listed(2, &uuid(2), Backend::Hip)];
        let opencl =
            vec![listed(2, "gpu-no-uuid", Backend::OpenCl), listed(1, &uuid(1), Backend::OpenCl)];
        let snapshot = TelemetrySnapshot::new(vec![board(2, false), board(1, false)]);
        let devices = join(both(hip, opencl), &snapshot, false);
        let shown = |d: &Device| (d.id.to_string(), d.serial.clone().unwrap(), d.access.len());
        let expected = [(uuid(1), "S1".to_owned(), 2), (uuid(2), "S2".to_owned(), 2)];
        assert_eq!(devices.iter().map(shown).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_gpu_in_mig_mode_is_reported_and_masked_from_its_neighbours() {
        let snapshot = TelemetrySnapshot::new(vec![board(1, true), board(2, false)]);
        if std::env::var_os(CUDA_MASK).is_none() {
            assert_eq!(mask_of_usable(&snapshot), Some(uuid(2)));
        }
        let hip = || vec![listed(2, &uuid(2), Backend::Hip)];
        let devices = join(both(hip(), vec![]), &snapshot, false);
        assert!(
            devices[0].unusable_reason.as_ref().unwrap().contains("MIG")
                && devices[0].access.is_empty()
        );
        assert_eq!(mask_of(&devices[1..], &snapshot), Some(uuid(2)));
        assert_eq!(mask_of(&devices[..1], &snapshot), None);
    }

    #[test]
    fn a_gpu_that_is_off_the_bus_is_masked_from_its_neighbours() {
        let lost = BoardReading { state: BoardState::Lost, ..board(1, false) };
        let mask = |boards, read_error| {
            mask_of_usable(&TelemetrySnapshot { read_error, ..TelemetrySnapshot::new(boards) })
        };
        let around = std::env::var_os(CUDA_MASK).is_none().then(|| uuid(2));
        assert_eq!(mask(vec![lost, board(2, false)], None), around);
        assert_eq!(mask(vec![board(2, false)], Some("GPU 0 is lost".into())), around);
        assert_eq!(mask(vec![], Some("telemetry crashed".into())), None);
        assert_eq!(mask(vec![board(2, false)], None), None);
    }

    #[test]
    fn a_mask_is_obeyed_even_where_opencl_ignores_it() {
        let snapshot = TelemetrySnapshot::new(vec![board(1, false), board(2, false)]);
        let opencl = [1, 2].map(|bus| listed(bus, &uuid(bus), Backend::OpenCl));
        let enumerations = both(vec![listed(2, &uuid(2), Backend::Hip)], opencl.into());
        let devices = join(enumerations, &snapshot, true);
        assert_eq!(devices.iter().map(|d| d.id.to_string()).collect::<Vec<_>>(), [uuid(2)]);
    }

    #[test]
    fn a_board_that_no_runtime_lists_carries_its_own_vendors_complaint() {
        let mut enumerations = both(vec![], vec![]);
        let complaints = [("libamdhip64.so", "install ROCm"), ("libcuda.so.1", "start Fabric")];
        enumerations[0].runtime.attempts.extend(complaints.map(|(library, hint)| LibraryAttempt {
            library: library.into(),
            answer: "no".into(),
            hint: Some(hint.into()),
        }));
        let snapshot = TelemetrySnapshot::new(vec![board(1, false)]);
        let unusable_reason =
            join(enumerations, &snapshot, false).remove(0).unusable_reason.unwrap();
        assert_eq!(unusable_reason, "no runtime can use the GPU (libcuda.so.1: no); start Fabric");
    }
}
