//! NVML's calls, made safe. Each is repeated once if it fails, and is recorded for a capture.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::fmt;

use gpufarm_model::Unread;
use gpufarm_pipe::NvmlAnswer;
use nvml_wrapper_sys::bindings::{self as sys, NvmlLib, nvmlDevice_t};
use serde::Serialize;

use crate::telemetry::capture;
use crate::telemetry::sheet::{Miss, with_retry};

pub const LIBRARY: &str = "libnvidia-ml.so.1";
/// More processes than this count as this many.
const MAX_PROCESSES: usize = 256;

/// An `nvmlReturn_t` other than success.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(u32);

pub type Reply<T> = Result<T, Status>;

impl Status {
    pub const NOT_SUPPORTED: Self = Self(3);
    const INSUFFICIENT_SIZE: Self = Self(7);
    pub const INSUFFICIENT_POWER: Self = Self(8);
    pub const DRIVER_NOT_LOADED: Self = Self(9);
    pub const LIBRARY_NOT_FOUND: Self = Self(12);
    const FUNCTION_NOT_FOUND: Self = Self(13);
    pub const CORRUPTED_INFOROM: Self = Self(14);
    pub const GPU_IS_LOST: Self = Self(15);
    pub const RESET_REQUIRED: Self = Self(16);
    pub const VERSION_MISMATCH: Self = Self(18);

    pub fn check(code: u32) -> Reply<()> {
        if code == 0 { Ok(()) } else { Err(Self(code)) }
    }
}

impl From<Status> for Miss {
    fn from(status: Status) -> Self {
        match status.0 {
            // An unknown field or link, no such feature, no data, and a call that was withdrawn.
            2 | 3 | 6 | 21 | 22 | 26 => Self::Unsupported,
            // These are findings of their own.
            8 | 14..=16 => Self::Unsupported,
            4 | 17 => Self::Unread(Unread::Denied),
            12 | 13 => Self::MISSING,
            7 | 25 => Self::UNKNOWN_FORMAT,
            19 | 27 => Self::Unread(Unread::Busy),
            _ => Self::FAILED,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            4 | 17 => "this user has no permission",
            8 => "a power cable is not properly attached",
            9 => "the driver is not loaded",
            12 => "not found",
            18 => "the driver and the library differ in version",
            code => return write!(f, "NVML's error {code}"),
        })
    }
}

/// Calls a function of the library, which an older driver may lack.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),*)) => {
        match &$library.$function {
            // SAFETY: the signature is nvml.h's. A handle is valid until a shutdown that never
            // comes, and each pointer is to memory of ours that has the stated size.
            Ok(function) => Status::check(unsafe { function($($argument),*) }),
            Err(_) => Err(Status::FUNCTION_NOT_FOUND),
        }
    };
}

/// Declares the calls that take a GPU and some numbers, and fill in one value.
macro_rules! queries {
    ($($name:ident($($input:ident),*) -> $type:ty = $function:ident;)+) => {$(
        pub fn $name(&self, $($input: u32),*) -> Reply<$type> {
            self.ask(stringify!($function), &[$($input),*], || {
                let mut value = Default::default();
                call!(self.library, $function(self.handle, $($input,)* &raw mut value))?;
                Ok(value)
            })
        }
    )+};
}

/// Declares the calls that fill in a struct of this version, and picks its fields.
/// A field that is no number names the function that makes one of it.
macro_rules! struct_queries {
    ($($name:ident() -> $type:ty = $function:ident($struct:ident $(v $version:literal)?) { $($field:ident $(by $reduce:ident)?),+ };)+) => {$(
        pub fn $name(&self) -> Reply<$type> {
            self.ask(stringify!($function), &[], || {
                let mut value: sys::$struct = zeroed();
                $(value.version = size_of_val(&value) as u32 | ($version << 24);)?
                call!(self.library, $function(self.handle, (&raw mut value).cast()))?;
                Ok([$($($reduce)?(value.$field).into()),+])
            })
        }
    )+};
}

/// Declares the calls that fill in a string.
macro_rules! text_queries {
    ($($name:ident = $function:ident;)+) => {$(
        pub fn $name(&self) -> Reply<String> {
            self.ask(stringify!($function), &[], || {
                text(|start, room| call!(self.library, $function(self.handle, start, room)))
            })
        }
    )+};
}

/// Enough of a UUID to tell it from a site's others, and too little for a capture to give it away.
fn digest(uuid: [u8; 16]) -> u32 {
    uuid.as_chunks().0.iter().fold(0, |digest, &word| digest ^ u32::from_ne_bytes(word))
}

/// Only for NVML's structs.
fn zeroed<T: Copy>() -> T {
    // SAFETY: those hold nothing but numbers, and arrays and unions of them.
    unsafe { std::mem::zeroed() }
}

fn text(fill: impl FnOnce(*mut c_char, u32) -> Reply<()>) -> Reply<String> {
    let mut buffer = [0u8; 128];
    fill(buffer.as_mut_ptr().cast(), buffer.len() as u32)?;
    Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
}

fn record<T: Serialize>(gpu: impl fmt::Display, call: &str, inputs: &[u32], reply: &Reply<T>) {
    capture::record(|raw| {
        let key = inputs.iter().fold(format!("{gpu} {call}"), |key, it| format!("{key} {it}"));
        let status = reply.as_ref().err().map_or(0, |status| status.0);
        let value = serde_json::to_value(reply.as_ref().ok()).unwrap_or_default();
        raw.nvml.insert(key, NvmlAnswer { status, value });
    });
}

fn ask<T: Serialize>(call: &str, make: impl FnMut() -> Reply<T>) -> Reply<T> {
    let reply = with_retry(make);
    record("-", call, &[], &reply);
    reply
}

/// It is never shut down: the boards' threads may be stuck inside it until the process ends.
#[derive(Clone, Copy)]
pub struct Nvml(&'static NvmlLib);

impl Nvml {
    pub fn start() -> Reply<Self> {
        // SAFETY: loading NVIDIA's library runs its initialisers, which ask nothing of us.
        let library = unsafe { NvmlLib::new(LIBRARY) }.map_err(|_| Status::LIBRARY_NOT_FOUND)?;
        let library = &*Box::leak(Box::new(library));
        ask("nvmlInit_v2", || call!(library, nvmlInit_v2())).map(|()| Self(library))
    }

    pub fn count(self) -> Reply<u32> {
        ask("nvmlDeviceGetCount_v2", || {
            let mut count = 0;
            call!(self.0, nvmlDeviceGetCount_v2(&raw mut count)).map(|()| count)
        })
    }

    pub fn driver_version(self) -> Reply<String> {
        ask("nvmlSystemGetDriverVersion", || {
            text(|start, room| call!(self.0, nvmlSystemGetDriverVersion(start, room)))
        })
    }

    pub fn gpu(self, index: u32) -> Reply<Gpu> {
        let mut handle = std::ptr::null_mut();
        let reply =
            with_retry(|| call!(self.0, nvmlDeviceGetHandleByIndex_v2(index, &raw mut handle)));
        record(index, "nvmlDeviceGetHandleByIndex_v2", &[], &reply);
        reply.map(|()| Gpu { library: self.0, index, handle, errors: RefCell::default() })
    }
}

pub struct Gpu {
    library: &'static NvmlLib,
    index: u32,
    handle: nvmlDevice_t,
    /// Any call may bring the news that the board is gone, or that its InfoROM is corrupt.
    errors: RefCell<BTreeSet<Status>>,
}

impl Gpu {
    pub fn has_met(&self, status: Status) -> bool {
        self.errors.borrow().contains(&status)
    }

    fn note<T: Serialize>(&self, call: &str, inputs: &[u32], reply: &Reply<T>) {
        self.errors.borrow_mut().extend(reply.as_ref().err());
        record(self.index, call, inputs, reply);
    }

    fn ask<T: Serialize>(
        &self,
        call: &str,
        inputs: &[u32],
        make: impl FnMut() -> Reply<T>,
    ) -> Reply<T> {
        let reply = with_retry(make);
        self.note(call, inputs, &reply);
        reply
    }

    text_queries! {
        uuid = nvmlDeviceGetUUID;
        name = nvmlDeviceGetName;
        serial = nvmlDeviceGetSerial;
        vbios = nvmlDeviceGetVbiosVersion;
    }

    queries! {
        minor_number() -> u32 = nvmlDeviceGetMinorNumber;
        numa_node() -> u32 = nvmlDeviceGetNumaNodeId;
        virtualization_mode() -> u32 = nvmlDeviceGetVirtualizationMode;
        persistence_mode() -> u32 = nvmlDeviceGetPersistenceMode;
        temperature(sensor) -> u32 = nvmlDeviceGetTemperature;
        temperature_threshold(threshold) -> u32 = nvmlDeviceGetTemperatureThreshold;
        power_usage() -> u32 = nvmlDeviceGetPowerUsage;
        power_limit() -> u32 = nvmlDeviceGetEnforcedPowerLimit;
        default_power_limit() -> u32 = nvmlDeviceGetPowerManagementDefaultLimit;
        clock(domain) -> u32 = nvmlDeviceGetClockInfo;
        max_clock(domain) -> u32 = nvmlDeviceGetMaxClockInfo;
        clock_reasons() -> u64 = nvmlDeviceGetCurrentClocksEventReasons;
        throttle_reasons() -> u64 = nvmlDeviceGetCurrentClocksThrottleReasons;
        memory_bus_width() -> u32 = nvmlDeviceGetMemoryBusWidth;
        ecc_errors(kind, lifetime) -> u64 = nvmlDeviceGetTotalEccErrors;
        retirement_pending() -> u32 = nvmlDeviceGetRetiredPagesPendingStatus;
        pcie_generation() -> u32 = nvmlDeviceGetCurrPcieLinkGeneration;
        pcie_width() -> u32 = nvmlDeviceGetCurrPcieLinkWidth;
        max_pcie_generation() -> u32 = nvmlDeviceGetMaxPcieLinkGeneration;
        max_pcie_width() -> u32 = nvmlDeviceGetMaxPcieLinkWidth;
        pcie_replays() -> u32 = nvmlDeviceGetPcieReplayCounter;
        link_state(link) -> u32 = nvmlDeviceGetNvLinkState;
    }

    struct_queries! {
        slot() -> [u32; 3] = nvmlDeviceGetPciInfo_v3(nvmlPciInfo_t) { domain, bus, device };
        memory() -> [u64; 2] = nvmlDeviceGetMemoryInfo(nvmlMemory_t) { used, total };
        c2c_mode() -> [u32; 1] = nvmlDeviceGetC2cModeInfoV(nvmlC2cModeInfo_v1_t) { isC2cEnabled };
        temperature_margin() -> [i32; 1] = nvmlDeviceGetMarginTemperature(nvmlMarginTemperature_v1_t v 1) { marginTemperature };
        sram_threshold() -> [u32; 1] = nvmlDeviceGetSramEccErrorStatus(nvmlEccSramErrorStatus_v1_t v 1) { bThresholdExceeded };
        repairs_pending() -> [u32; 2] = nvmlDeviceGetRepairStatus(nvmlRepairStatus_v1_t v 1) { bChannelRepairPending, bTpcRepairPending };
        fabric() -> [u32; 5] = nvmlDeviceGetGpuFabricInfoV(nvmlGpuFabricInfo_v2_t v 2) { state, status, healthMask, clusterUuid by digest, cliqueId };
        fabric_without_health() -> [u32; 4] = nvmlDeviceGetGpuFabricInfo(nvmlGpuFabricInfo_t) { state, status, clusterUuid by digest, cliqueId };
    }

    /// The mode in force, and the one after the next reset.
    pub fn ecc_mode(&self) -> Reply<[u32; 2]> {
        self.ask("nvmlDeviceGetEccMode", &[], || {
            let [mut now, mut next] = [0; 2];
            call!(self.library, nvmlDeviceGetEccMode(self.handle, &raw mut now, &raw mut next))?;
            Ok([now, next])
        })
    }

    /// The mode in force, and the one after the next reset.
    pub fn mig_mode(&self) -> Reply<[u32; 2]> {
        self.ask("nvmlDeviceGetMigMode", &[], || {
            let [mut now, mut next] = [0; 2];
            call!(self.library, nvmlDeviceGetMigMode(self.handle, &raw mut now, &raw mut next))?;
            Ok([now, next])
        })
    }

    /// Rows remapped for corrected and for uncorrected errors, and whether one is pending or failed.
    pub fn remapped_rows(&self) -> Reply<[u32; 4]> {
        self.ask("nvmlDeviceGetRemappedRows", &[], || {
            let mut rows = [0; 4];
            let [a, b, c, d] = &mut rows;
            call!(self.library, nvmlDeviceGetRemappedRows(self.handle, a, b, c, d)).map(|()| rows)
        })
    }

    pub fn retired_pages(&self, cause: u32) -> Reply<u32> {
        self.ask("nvmlDeviceGetRetiredPages", &[cause], || {
            // With room for none, the call only counts them.
            let (mut count, mut addresses) = (0, [0; 1]);
            let pages = addresses.as_mut_ptr();
            match call!(
                self.library,
                nvmlDeviceGetRetiredPages(self.handle, cause, &raw mut count, pages)
            ) {
                Ok(()) | Err(Status::INSUFFICIENT_SIZE) => Ok(count),
                Err(status) => Err(status),
            }
        })
    }

    pub fn validate_inforom(&self) -> Reply<()> {
        let make = || call!(self.library, nvmlDeviceValidateInforom(self.handle));
        self.ask("nvmlDeviceValidateInforom", &[], make)
    }

    /// The call is newer than the bindings.
    pub fn unrepairable_memory(&self) -> Reply<u32> {
        const NAME: &str = "nvmlDeviceGetUnrepairableMemoryFlag_v1";
        type Function = unsafe extern "C" fn(nvmlDevice_t, *mut u32) -> u32;
        self.ask(NAME, &[], || {
            // SAFETY: that is its signature in nvml.h, whose struct for it is one integer.
            let function = unsafe { self.library.__library.get::<Function>(NAME.as_bytes()) };
            let (function, mut flag) = (function.map_err(|_| Status::FUNCTION_NOT_FOUND)?, 0);
            // SAFETY: the handle is valid, and the pointer is to an integer of ours.
            Status::check(unsafe { function(self.handle, &raw mut flag) }).map(|()| flag)
        })
    }

    pub fn compute_processes(&self) -> Reply<Vec<u32>> {
        self.processes("nvmlDeviceGetComputeRunningProcesses_v3", |count, list| {
            call!(self.library, nvmlDeviceGetComputeRunningProcesses_v3(self.handle, count, list))
        })
    }

    pub fn mps_clients(&self) -> Reply<Vec<u32>> {
        self.processes("nvmlDeviceGetMPSComputeRunningProcesses_v3", |count, list| {
            call!(
                self.library,
                nvmlDeviceGetMPSComputeRunningProcesses_v3(self.handle, count, list)
            )
        })
    }

    fn processes(
        &self,
        call: &str,
        fill: impl Fn(*mut u32, *mut sys::nvmlProcessInfo_t) -> Reply<()>,
    ) -> Reply<Vec<u32>> {
        self.ask(call, &[], || {
            let mut list = vec![zeroed::<sys::nvmlProcessInfo_t>(); MAX_PROCESSES];
            let mut count = MAX_PROCESSES as u32;
            match fill(&raw mut count, list.as_mut_ptr()) {
                Ok(()) | Err(Status::INSUFFICIENT_SIZE) => {
                    Ok(list.iter().take(count as usize).map(|process| process.pid).collect())
                }
                Err(status) => Err(status),
            }
        })
    }

    pub fn field(&self, id: u32) -> Reply<f64> {
        self.field_of_links(id, &[0]).pop().unwrap_or(Err(Status::NOT_SUPPORTED))
    }

    /// One field for each of these links, in one call.
    pub fn field_of_links(&self, id: u32, links: &[u32]) -> Vec<Reply<f64>> {
        let mut replies = self.fields(id, links);
        for (&link, reply) in links.iter().zip(&mut replies) {
            let mut first = Some(*reply);
            *reply = self.ask("field", &[id, link], || {
                first.take().unwrap_or_else(|| self.fields(id, &[link])[0])
            });
        }
        replies
    }

    fn fields(&self, id: u32, scopes: &[u32]) -> Vec<Reply<f64>> {
        let request = |&scope| sys::nvmlFieldValue_t { fieldId: id, scopeId: scope, ..zeroed() };
        let mut fields: Vec<_> = scopes.iter().map(request).collect();
        let (count, start) = (fields.len() as i32, fields.as_mut_ptr());
        let reply = call!(self.library, nvmlDeviceGetFieldValues(self.handle, count, start));
        fields.iter().map(|field| reply.and_then(|()| field_value(field))).collect()
    }
}

fn field_value(field: &sys::nvmlFieldValue_t) -> Reply<f64> {
    Status::check(field.nvmlReturn)?;
    // SAFETY: every member of the union is a plain number, and `valueType` names the one in use.
    unsafe {
        Ok(match field.valueType {
            0 => field.value.dVal,
            1 => field.value.uiVal.into(),
            2 | 3 => field.value.ullVal as f64,
            4 => field.value.sllVal as f64,
            5 => field.value.siVal.into(),
            6 => field.value.usVal.into(),
            _ => return Err(Status::INSUFFICIENT_SIZE),
        })
    }
}
