//! What a back end must provide: its C interface, with the differences evened out.

use std::{any::Any, ffi::CStr, ffi::c_void, time::Duration};

use crate::{Error, Grid, Program, Result, cache::Cache};

/// A runtime's name for one of its objects, or an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: both runtimes let any thread use their objects. OpenCL's one exception, a kernel's
// arguments, is locked by its back end.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

/// Every object that must be released.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Object {
    Memory(Handle),
    Window(Handle),
    Pinned(HostMemory),
    Mapped(HostMemory),
    Stream(Handle),
    Event(Handle),
    Module(Handle),
    Function(Handle),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HostMemory {
    /// Where the host sees it, aligned for any primitive type.
    pub address: Handle,
    /// What the device knows it by.
    pub handle: Handle,
}

/// A position in device memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub memory: Handle,
    pub offset: usize,
}

/// A compiled program.
pub(crate) enum Code {
    /// Machine code that has yet to be loaded on the device.
    Image(Vec<u8>),
    /// A module, where the runtime compiles and loads in one step.
    Loaded(Handle),
}

pub(crate) struct Function {
    pub handle: Handle,
    pub largest_group: usize,
    pub static_local_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum RawArg {
    Memory(Handle),
    Mapped(Handle),
    Bits32(u32),
    Bits64(u64),
}

/// Handles must come from the same driver and be alive, and places must be in bounds. The safe
/// types see to both, and nothing else calls a driver.
pub(crate) trait Driver: Any + Send + Sync {
    fn compile(&self, program: &Program, cache: &Cache) -> Result<Code>;
    fn load(&self, code: &Code) -> Result<Handle>;
    fn function(&self, module: Handle, name: &CStr) -> Result<Function>;
    fn reserve_printf(&self, bytes: usize) -> Result<Option<usize>>;

    fn free_memory(&self) -> Result<Option<u64>>;
    fn allocate(&self, bytes: usize) -> Result<Handle>;
    fn window(&self, start: Place, bytes: usize) -> Result<Handle>;
    fn allocate_pinned(&self, bytes: usize) -> Result<HostMemory>;
    fn allocate_mapped(&self, bytes: usize) -> Result<HostMemory>;
    /// Best effort: a failure here is of no use to anyone.
    fn release(&self, object: Object);

    fn create_stream(&self) -> Result<Handle>;
    fn launch(&self, stream: Handle, function: Handle, grid: &Grid, args: &[RawArg]) -> Result<()>;
    fn fill(&self, stream: Handle, to: Place, bytes: usize, word: u32) -> Result<()>;
    fn copy(&self, stream: Handle, to: Place, from: Place, bytes: usize) -> Result<()>;
    /// # Safety
    /// `from` must stay readable and unchanged until the stream has finished.
    unsafe fn upload(&self, stream: Handle, to: Place, from: *const [u8], wait: bool)
    -> Result<()>;
    /// # Safety
    /// `to` must stay writable and otherwise untouched until the stream has finished.
    unsafe fn download(&self, stream: Handle, to: *mut [u8], from: Place, wait: bool)
    -> Result<()>;
    fn finish(&self, stream: Handle) -> Result<()>;

    /// Also sends the work before the event on its way.
    fn record(&self, stream: Handle) -> Result<Handle>;
    fn is_done(&self, event: Handle) -> Result<bool>;
    fn wait(&self, event: Handle) -> Result<()>;
    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration>;

    /// Makes this the device on which other libraries work, in this thread.
    fn make_current(&self) -> Result<()> {
        Err(Error::Misuse("this back end shares no device with other libraries".into()))
    }

    /// Opens a direct path to the peer's memory, and says whether there is one.
    fn connect(&self, _peer: &dyn Driver) -> Result<bool> {
        Ok(false)
    }

    /// `None` if the runtime cannot copy between these two devices.
    fn copy_from_peer(
        &self,
        _stream: Handle,
        _to: Place,
        _from: (&dyn Driver, Place),
        _bytes: usize,
    ) -> Option<Result<()>> {
        None
    }
}
