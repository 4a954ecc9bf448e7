//! NVIDIA's boards, through NVML.

mod api;
mod links;

use std::cell::OnceCell;

use gpufarm_model::text::counted;
use gpufarm_model::{BoardReading, BoardState, Gauge, LibraryAttempt, PciAddress};
use nvml_wrapper_sys::bindings::{self as sys, field_id};

use self::api::{Gpu, LIBRARY, Nvml, Reply, Status};
use super::pcie::{self, Upstream};
use super::sheet::{Miss, Sheet};
use super::sysfs::SysPath;
use super::{Board, Source, Unnamed, memory_user};

const CLOCK_REASONS: [(Gauge, u32); 5] = [
    (Gauge::PowerCapped, sys::nvmlClocksEventReasonSwPowerCap),
    (Gauge::ThermalSlowdown, sys::nvmlClocksEventReasonSwThermalSlowdown),
    (Gauge::HardwareSlowdown, sys::nvmlClocksThrottleReasonHwSlowdown),
    (Gauge::HardwareThermalSlowdown, sys::nvmlClocksThrottleReasonHwThermalSlowdown),
    (Gauge::PowerBrake, sys::nvmlClocksThrottleReasonHwPowerBrakeSlowdown),
];
/// The start of the name of the MPS server, which outlives its clients.
const MPS_SERVER: &str = "nvidia-cuda-mps";

pub(super) fn source(root: &SysPath) -> Source {
    let listed = Nvml::start().and_then(|nvml| Ok((nvml, nvml.count()?)));
    let (answer, hint) = match listed {
        Ok((_, count)) => (counted(count, "board"), None),
        Err(status) => {
            let hint = match status {
                Status::LIBRARY_NOT_FOUND => "it comes with NVIDIA's driver",
                Status::VERSION_MISMATCH => {
                    "reboot, or in a container restart that, to load the new driver"
                }
                _ => "see what `nvidia-smi` says",
            };
            (status.to_string(), Some(hint))
        }
    };
    let is_absent = matches!(listed, Err(Status::LIBRARY_NOT_FOUND | Status::DRIVER_NOT_LOADED));
    let read_error =
        hint.filter(|_| !is_absent).map(|hint| format!("NVML cannot start: {answer}; {hint}"));
    let board = |nvml, index| {
        let (root, upstream, inforom) = (root.clone(), OnceCell::new(), OnceCell::new());
        Box::new(NvidiaBoard { nvml, index, root, upstream, inforom }) as Box<dyn Board>
    };
    let boards = listed.into_iter().flat_map(|(nvml, n)| (0..n).map(move |i| board(nvml, i)));
    let attempt = LibraryAttempt { library: LIBRARY.into(), answer, hint: hint.map(Into::into) };
    Source { boards: boards.collect(), attempt, read_error }
}

struct NvidiaBoard {
    nvml: Nvml,
    index: u32,
    root: SysPath,
    upstream: OnceCell<Upstream>,
    /// Validation reads the flash, so it is done once.
    inforom: OnceCell<Reply<()>>,
}

fn state_of(has_met: impl Fn(Status) -> bool) -> Option<BoardState> {
    let states =
        [(Status::GPU_IS_LOST, BoardState::Lost), (Status::RESET_REQUIRED, BoardState::NeedsReset)];
    states.into_iter().find_map(|(status, state)| has_met(status).then_some(state))
}

impl Board for NvidiaBoard {
    fn label(&self) -> String {
        format!("NVML's GPU {}", self.index)
    }

    fn identify(&self) -> Result<BoardReading, Unnamed> {
        let unnamed = |status: Status| {
            let why = format!("NVML cannot open GPU {}: {status}", self.index);
            match state_of(|known| known == status) {
                Some(state) => Unnamed::State(state),
                None if Miss::from(status) == Miss::FAILED => Unnamed::Failed(why),
                None => Unnamed::SetUp(why),
            }
        };
        let gpu = self.nvml.gpu(self.index).map_err(unnamed)?;
        let [domain, bus, device] = gpu.slot().map_err(unnamed)?;
        let pci = PciAddress { domain, bus: bus as u8, device: device as u8, function: 0 };
        let file = gpu.minor_number().map(|minor| (format!("/dev/nvidia{minor}"), pci));
        Ok(BoardReading {
            uuid: gpu.uuid().ok(),
            model: gpu.name().ok(),
            serial: gpu.serial().ok(),
            vbios: gpu.vbios().ok(),
            driver: self.nvml.driver_version().ok(),
            device_files: file.into_iter().collect(),
            ..BoardReading::new(pci)
        })
    }

    fn read(&self, reading: &mut BoardReading) {
        let gpu = match self.nvml.gpu(self.index) {
            Ok(gpu) => gpu,
            Err(status) => {
                reading.state = state_of(|known| known == status).unwrap_or_default();
                return put(&mut Sheet(reading), Gauge::Temperature, Err::<f64, _>(status));
            }
        };
        let sheet = &mut Sheet(reading);
        climate(&gpu, sheet);
        power(&gpu, sheet);
        memory(&gpu, sheet);
        repairs(&gpu, sheet);
        self.pcie(&gpu, sheet);
        links::read(&gpu, sheet);
        put(sheet, Gauge::RecoveryAction, gpu.field(field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION));
        put(sheet, Gauge::MigOn, gpu.mig_mode().map(|[now, _]| now != 0));
        sheet.note(Gauge::PersistenceOff, gpu.persistence_mode().ok().map(|mode| mode == 0));

        let is_corrupt = match *self.inforom.get_or_init(|| gpu.validate_inforom()) {
            Err(Status::CORRUPTED_INFOROM) => Ok(true),
            _ if gpu.has_met(Status::CORRUPTED_INFOROM) => Ok(true),
            reply => reply.map(|()| false),
        };
        put(sheet, Gauge::InforomCorrupt, is_corrupt);
        sheet.note(Gauge::PowerCableFault, Some(gpu.has_met(Status::INSUFFICIENT_POWER)));
        reading.state = state_of(|status| gpu.has_met(status)).unwrap_or_default();
    }

    fn user(&self) -> Option<String> {
        let gpu = self.nvml.gpu(self.index).ok()?;
        let is_mps_server = |pid: &u32| {
            let name = self.root.join(format!("proc/{pid}/comm")).word();
            name.is_some_and(|name| name.starts_with(MPS_SERVER))
        };
        let mut processes = gpu.compute_processes().unwrap_or_default();
        if let Some(clients) =
            processes.iter().any(is_mps_server).then(|| gpu.mps_clients().ok()).flatten()
        {
            processes.retain(|pid| !is_mps_server(pid));
            processes.extend(clients);
        }
        if let Some(pid) = processes.first() {
            return Some(format!("process {pid} is using it"));
        }
        let [used, total] = gpu.memory().ok()?;
        memory_user(used.saturating_sub(self.file_cache(&gpu).unwrap_or(0)), total)
    }
}

impl NvidiaBoard {
    fn pcie(&self, gpu: &Gpu, sheet: &mut Sheet<'_>) {
        put(sheet, Gauge::PcieGeneration, gpu.pcie_generation());
        put(sheet, Gauge::PcieWidth, gpu.pcie_width());
        put(sheet, Gauge::PcieBestGeneration, gpu.max_pcie_generation());
        put(sheet, Gauge::PcieBestWidth, gpu.max_pcie_width());
        put(sheet, Gauge::PcieReplays, gpu.pcie_replays());
        sheet.note(Gauge::CoherentHostLink, gpu.c2c_mode().ok().map(|[is_on]| is_on));
        let upstream = self.upstream.get_or_init(|| {
            let is_guest = gpu.virtualization_mode().is_ok_and(|mode| matches!(mode, 1 | 2));
            let device = self.root.join(format!("sys/bus/pci/devices/{}", sheet.0.pci)).resolve();
            Upstream::of(device.as_ref(), is_guest || pcie::is_guest(&self.root))
        });
        upstream.narrow(sheet);
    }

    /// Beside a Grace CPU, the GPU's memory is a NUMA node, in which the kernel caches files.
    fn file_cache(&self, gpu: &Gpu) -> Option<u64> {
        gpu.c2c_mode().ok().filter(|&[is_on]| is_on != 0)?;
        let node = gpu.numa_node().ok()?;
        let info = self.root.join(format!("sys/devices/system/node/node{node}/meminfo")).word()?;
        let kib = info.split_once(" FilePages:")?.1.split_whitespace().next()?;
        kib.parse::<u64>().ok()?.checked_mul(1024)
    }
}

fn put(sheet: &mut Sheet<'_>, gauge: Gauge, reply: Reply<impl Into<f64>>) {
    sheet.put(gauge, reply.map_err(Miss::from));
}

fn climate(gpu: &Gpu, sheet: &mut Sheet<'_>) {
    let temperature = gpu.temperature(sys::nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU);
    put(sheet, Gauge::Temperature, temperature);
    let threshold = sys::nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_SLOWDOWN;
    // Newer boards give their limits as offsets from a margin.
    let from_margin = |_| {
        let ([margin], now) = (gpu.temperature_margin()?, temperature?);
        let offset = gpu.field(field_id::NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT)?;
        Ok(f64::from(now) + f64::from(margin) - offset)
    };
    let slowdown = gpu.temperature_threshold(threshold).map(f64::from).or_else(from_margin);
    put(sheet, Gauge::SlowdownTemperature, slowdown.and_then(nonzero));
    put(
        sheet,
        Gauge::MemoryTemperature,
        gpu.field(field_id::NVML_FI_DEV_MEMORY_TEMP).and_then(nonzero),
    );
    let threshold = sys::nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_MEM_MAX;
    sheet.note(Gauge::MemorySlowdownTemperature, gpu.temperature_threshold(threshold).ok());
}

/// A board with no such sensor answers zero.
fn nonzero(value: f64) -> Reply<f64> {
    if value > 0.0 { Ok(value) } else { Err(Status::NOT_SUPPORTED) }
}

fn power(gpu: &Gpu, sheet: &mut Sheet<'_>) {
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    // The older call gives the last second's mean, which would smear short cases together.
    let instant =
        gpu.field(field_id::NVML_FI_DEV_POWER_INSTANT).map(|milliwatts| milliwatts as u32);
    put(sheet, Gauge::Power, instant.or_else(|_| gpu.power_usage()).map(watts));
    put(sheet, Gauge::PowerLimit, gpu.power_limit().map(watts));
    sheet.note(Gauge::DefaultPowerLimit, gpu.default_power_limit().ok().map(watts));
    put(sheet, Gauge::Clock, gpu.clock(sys::nvmlClockType_enum_NVML_CLOCK_SM));
    put(sheet, Gauge::MemoryClock, gpu.clock(sys::nvmlClockType_enum_NVML_CLOCK_MEM));
    let reasons = gpu.clock_reasons().or_else(|_| gpu.throttle_reasons());
    for (gauge, bit) in CLOCK_REASONS {
        put(sheet, gauge, reasons.map(|reasons| reasons & u64::from(bit) != 0));
    }
}

fn memory(gpu: &Gpu, sheet: &mut Sheet<'_>) {
    put(sheet, Gauge::EccOff, gpu.ecc_mode().map(|[now, _]| now == 0));
    for (gauge, kind) in [
        (Gauge::CorrectedErrors, sys::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED),
        (
            Gauge::UncorrectedErrors,
            sys::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
        ),
    ] {
        let count = gpu.ecc_errors(kind, sys::nvmlEccCounterType_enum_NVML_VOLATILE_ECC);
        put(sheet, gauge, count.map(|count| count as f64));
    }
    let clock = gpu.max_clock(sys::nvmlClockType_enum_NVML_CLOCK_MEM).ok();
    // Two transfers a cycle.
    let gb_per_second = |(mhz, bits)| (2.0 * f64::from(mhz) * f64::from(bits) / 8000.0).round();
    sheet.note(Gauge::NominalBandwidth, clock.zip(gpu.memory_bus_width().ok()).map(gb_per_second));
}

fn repairs(gpu: &Gpu, sheet: &mut Sheet<'_>) {
    put(sheet, Gauge::SramThresholdExceeded, gpu.sram_threshold().map(|[is_over]| is_over != 0));
    put(sheet, Gauge::RepairPending, gpu.repairs_pending().map(|pending| pending != [0, 0]));
    put(sheet, Gauge::UnrepairableMemory, gpu.unrepairable_memory().map(|flag| flag != 0));
    match gpu.remapped_rows() {
        // Boards before Ampere retire pages instead.
        Err(Status::NOT_SUPPORTED) => {
            let pages = [0, 1]
                .into_iter()
                .map(|cause| gpu.retired_pages(cause).map(f64::from))
                .sum::<Reply<f64>>();
            put(sheet, Gauge::RetiredMemory, pages);
            sheet.note(Gauge::RetiredPages, pages.ok());
            put(sheet, Gauge::RemapPending, gpu.retirement_pending().map(|state| state != 0));
        }
        rows => {
            put(sheet, Gauge::RetiredMemory, rows.map(|[a, b, ..]| a.saturating_add(b)));
            sheet.note(Gauge::UncorrectableRows, rows.ok().map(|[_, uncorrected, ..]| uncorrected));
            put(sheet, Gauge::RemapPending, rows.map(|[.., pending, _]| pending != 0));
            put(sheet, Gauge::RemapFailed, rows.map(|[.., failed]| failed != 0));
        }
    }
}
