//! NCCL, or RCCL on AMD, which have one interface.
//!
//! Every call blocks, and no communicator is ever destroyed: the process is a worker, which ends
//! with its case or is killed at its deadline.

use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;

use super::api::{Entry, Resolver, symbol, table};
use super::locate;
use crate::driver::{Driver, Handle};
use crate::{Buffer, Device, Error, Problem, Result, Vendor};

const UINT32: c_int = 3;
const SUM: c_int = 0;
/// A system, internal or remote error. The others come of the set-up, or of the caller.
const TRANSPORT_ERRORS: [c_int; 3] = [2, 3, 6];

/// Says where the first rank listens.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

table! {
    Table {
        version(*mut c_int) -> c_int = [ncclGetVersion] [ncclGetVersion];
        unique_id(*mut UniqueId) -> c_int = [ncclGetUniqueId] [ncclGetUniqueId];
        init_rank(*mut Handle, c_int, UniqueId, c_int) -> c_int = [ncclCommInitRank] [ncclCommInitRank];
        group_start() -> c_int = [ncclGroupStart] [ncclGroupStart];
        group_end() -> c_int = [ncclGroupEnd] [ncclGroupEnd];
        all_reduce(Handle, Handle, usize, c_int, c_int, Handle, Handle) -> c_int = [ncclAllReduce] [ncclAllReduce];
        send(Handle, usize, c_int, c_int, Handle, Handle) -> c_int = [ncclSend] [ncclSend];
        receive(Handle, usize, c_int, c_int, Handle, Handle) -> c_int = [ncclRecv] [ncclRecv];
        error_text(c_int) -> *const c_char = [ncclGetErrorString] [ncclGetErrorString];
        last_error(Handle) -> *const c_char = [ncclGetLastError] [ncclGetLastError];
    }
}

/// Calls a function of the table, and turns its status into a result.
macro_rules! nccl {
    ($library:expr, $function:ident $(, $arg:expr)*) => {{
        let Entry { name, function } = $library.table.$function;
        $library.check(name, function($($arg),*))
    }};
}

#[derive(Clone, Copy)]
pub struct Collectives {
    table: &'static Table,
}

impl Collectives {
    pub fn load(vendor: Vendor) -> Result<Self, Problem> {
        let (paths, hint): (Vec<PathBuf>, _) = match vendor {
            Vendor::Nvidia => (
                locate::nccls(),
                "install NCCL 2.13 or later (libnccl2, or nvidia-nccl-cu12 from PyPI)",
            ),
            _ => (locate::rccls(), "install ROCm's package rccl"),
        };
        let resolve = |path: &PathBuf| {
            let library = locate::load(path).ok()?;
            let resolver: Resolver<'_> = &|name| symbol(library, name);
            Table::resolve(vendor, resolver).ok()
        };
        let table = paths.iter().find_map(resolve).map(|table| &*Box::leak(Box::new(table)));
        let what = format!("{} cannot be loaded", Self::name(vendor));
        table.map(|table| Self { table }).ok_or(Problem::new(what, hint))
    }

    pub fn name(vendor: Vendor) -> &'static str {
        if vendor == Vendor::Nvidia { "libnccl.so.2" } else { "librccl.so.1" }
    }

    pub fn version(self) -> Result<String> {
        let mut number = 0;
        // SAFETY: the call writes one number.
        unsafe { nccl!(self, version, &mut number)? };
        Ok(format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100))
    }

    /// This process listens there from now on.
    pub fn unique_id(self) -> Result<UniqueId> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: the call writes one id.
        unsafe { nccl!(self, unique_id, &mut id)? };
        Ok(id)
    }

    /// Makes the devices ranks, from `first` on, and waits for all `count` ranks.
    pub fn join(self, devices: Vec<Device>, id: UniqueId, first: u32, count: u32) -> Result<Ranks> {
        let mut communicators = vec![Handle::NULL; devices.len()];
        self.group(|| {
            for ((device, communicator), rank) in
                devices.iter().zip(&mut communicators).zip(first..)
            {
                device.context().driver.make_current()?;
                // SAFETY: the call writes one handle, by the time that the group has ended.
                unsafe { nccl!(self, init_rank, communicator, count as c_int, id, rank as c_int)? };
            }
            Ok(())
        })?;
        Ok(Ranks { library: self, own: devices.into_iter().zip(communicators).collect(), count })
    }

    /// The library starts a group's calls together, at its end.
    fn group(self, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: neither call takes an argument.
        unsafe { nccl!(self, group_start)? };
        let called = calls();
        // SAFETY: as above.
        called.and(unsafe { nccl!(self, group_end) })
    }

    fn check(self, call: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both give a text that the library owns, and the second ignores its argument.
        let [kind, detail] = unsafe {
            [
                (self.table.error_text.function)(status),
                (self.table.last_error.function)(Handle::NULL),
            ]
            .map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        let kind = kind.split(" (run with").next().unwrap_or_default();
        let answer = format!("{kind}: {}", detail.trim()).trim_end_matches([':', ' ']).to_owned();
        Err(match TRANSPORT_ERRORS.contains(&status) {
            true => Error::Transport { call, answer },
            false => Error::Refused { call, answer },
        })
    }
}

/// This process's ranks of a communicator. An operation takes an input and an output for each, of
/// one size, and is queued on the devices' first streams.
pub struct Ranks {
    library: Collectives,
    own: Vec<(Device, Handle)>,
    count: u32,
}

/// What one rank's call is made with.
struct Call {
    input: Handle,
    output: Handle,
    words: usize,
    communicator: Handle,
    stream: Handle,
}

impl Ranks {
    /// Adds up the inputs of all ranks, as 32-bit words.
    pub fn all_reduce(&self, buffers: &[[&Buffer; 2]]) -> Result<()> {
        self.queue(buffers, |Call { input, output, words, communicator, stream }| {
            // SAFETY: both buffers have this many words, and are freed only when the stream is idle.
            unsafe {
                nccl!(
                    self.library,
                    all_reduce,
                    input,
                    output,
                    words,
                    UINT32,
                    SUM,
                    communicator,
                    stream
                )
            }
        })
    }

    /// Cuts each input into a part for each rank, and gathers in each output the parts for its rank.
    pub fn all_to_all(&self, buffers: &[[&Buffer; 2]]) -> Result<()> {
        self.queue(buffers, |Call { input, output, words, communicator, stream }| {
            let part = words / self.count as usize;
            (0..self.count as c_int).try_for_each(|peer| {
                let at =
                    |buffer: Handle| Handle(buffer.0.wrapping_byte_add(peer as usize * part * 4));
                // SAFETY: each part lies within its buffer, which is freed only when the stream is idle.
                unsafe {
                    nccl!(self.library, send, at(input), part, UINT32, peer, communicator, stream)?;
                    nccl!(
                        self.library,
                        receive,
                        at(output),
                        part,
                        UINT32,
                        peer,
                        communicator,
                        stream
                    )
                }
            })
        })
    }

    fn queue(&self, buffers: &[[&Buffer; 2]], call: impl Fn(Call) -> Result<()>) -> Result<()> {
        self.library.group(|| {
            self.own.iter().zip(buffers).try_for_each(
                |(&(ref device, communicator), [input, output])| {
                    let words = input.bytes().min(output.bytes()) / size_of::<u32>();
                    let (input, output) = (input.handle(), output.handle());
                    device.stream().submit(|driver: &dyn Driver, stream| {
                        driver.make_current()?;
                        call(Call { input, output, words, communicator, stream })
                    })
                },
            )
        })
    }
}
