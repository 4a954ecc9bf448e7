//! One device, driven through the function table.

use std::{
    any::Any,
    ffi::{CStr, c_int, c_uint, c_void},
    ptr,
    sync::Arc,
    time::Duration,
};

use super::{
    Compiler, abi,
    api::{Api, Platform, ask, call},
    enumerate::BackendAccess,
};
use crate::{
    DeviceInfo, Error, Grid, Program, Result, Target, Vendor,
    cache::{Cache, Key},
    driver::{Code, Driver, Function, Handle, HostMemory, Object, Place, RawArg},
};

pub struct HipDriver {
    api: Arc<Api>,
    ordinal: c_int,
    /// CUDA's primary context. HIP has none to show.
    context: Handle,
    compiler: Arc<Compiler>,
    /// hipRTC's own version number stays the same from one ROCm to the next.
    runtime: String,
    target: Target,
}

/// Makes a call with this device current on this thread.
macro_rules! on_device {
    ($driver:ident, $how:ident!($function:ident $(, $arg:expr)*)) => {
        // SAFETY: by the contract of `Driver`, handles are alive and places are in bounds.
        $driver.enter().and_then(|api| unsafe { $how!(api, api.common.$function $(, $arg)*) })
    };
}

impl HipDriver {
    pub fn open(
        BackendAccess { api, ordinal, compiler }: BackendAccess,
        info: &DeviceInfo,
    ) -> Result<Self> {
        let context = match &api.platform {
            // SAFETY: the call writes one handle.
            Platform::Nvidia(cuda) => unsafe { ask!(api, cuda.retain_context, ordinal)? },
            Platform::Amd(_) => Handle::NULL,
        };
        let (runtime, target) = (info.runtime.clone(), info.target.clone());
        Ok(Self { api, ordinal, context, compiler, runtime, target })
    }

    fn enter(&self) -> Result<&Api> {
        // SAFETY: the ordinal was listed, and the context is retained.
        unsafe {
            match &self.api.platform {
                Platform::Amd(amd) => call!(self.api, amd.set_device, self.ordinal)?,
                Platform::Nvidia(cuda) => call!(self.api, cuda.set_context, self.context)?,
            }
        }
        Ok(&self.api)
    }

    fn sibling<'a>(&self, peer: &'a dyn Driver) -> Option<&'a Self> {
        let peer: &Self = (peer as &dyn Any).downcast_ref()?;
        Arc::ptr_eq(&self.api, &peer.api).then_some(peer)
    }
}

impl Drop for HipDriver {
    fn drop(&mut self) {
        if let Platform::Nvidia(cuda) = &self.api.platform {
            // SAFETY: `open` retained it, and every object of this driver is gone.
            unsafe { (cuda.release_context.function)(self.ordinal) };
        }
    }
}

fn address(place: Place) -> Handle {
    Handle(place.memory.0.wrapping_byte_add(place.offset))
}

/// The number of groups and their size, along each axis.
fn blocks(grid: &Grid) -> Option<([c_uint; 3], [c_uint; 3])> {
    let group = grid.group.filter(|_| grid.offset == [0; 3])?;
    let (mut counts, mut sizes) = ([0; 3], [0; 3]);
    for axis in 0..3 {
        grid.global[axis].is_multiple_of(group[axis]).then_some(())?;
        counts[axis] = (grid.global[axis] / group[axis]).try_into().ok()?;
        sizes[axis] = group[axis].try_into().ok()?;
    }
    Some((counts, sizes))
}

impl Driver for HipDriver {
    fn compile(&self, program: &Program, cache: &Cache) -> Result<Code> {
        let options = Compiler::options(program, &self.target).join(" ");
        let key =
            Key::of(&[&program.text(&self.target), &options, self.compiler.name(), &self.runtime]);
        if let Some(image) = cache.load(key) {
            return Ok(Code::Image(image));
        }
        let image = self.compiler.compile(program, &self.target)?;
        cache.store(key, || Some(image.clone()));
        Ok(Code::Image(image))
    }

    fn load(&self, code: &Code) -> Result<Handle> {
        match code {
            Code::Image(image) => on_device!(self, ask!(load_module, image.as_ptr())),
            Code::Loaded(module) => Ok(*module),
        }
    }

    fn function(&self, module: Handle, name: &CStr) -> Result<Function> {
        let handle = on_device!(self, ask!(function, module, name.as_ptr()))?;
        let attribute = |which| on_device!(self, ask!(function_attribute, which, handle));
        let largest_group = attribute(abi::FUNCTION_MAX_THREADS_PER_BLOCK)? as usize;
        let static_local_bytes = attribute(abi::FUNCTION_SHARED_SIZE_BYTES)? as usize;
        if let Platform::Nvidia(cuda) = &self.api.platform {
            let spare = self.target.local_memory_bytes.saturating_sub(static_local_bytes) as c_int;
            let which = abi::FUNCTION_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is alive. This only lifts a limit of 48 KiB.
            unsafe { call!(self.api, cuda.set_function_attribute, handle, which, spare)? };
        }
        Ok(Function { handle, largest_group, static_local_bytes })
    }

    fn reserve_printf(&self, bytes: usize) -> Result<Option<usize>> {
        let size = || on_device!(self, ask!(limit, abi::LIMIT_PRINTF_FIFO_SIZE));
        match (size(), self.api.set_limit) {
            // AMD's printf is a call to the host, with no buffer to size.
            (Err(Error::Refused { .. }), _) => Ok(None),
            (Ok(present), Some(set_limit)) if present < bytes => {
                // SAFETY: the call takes two numbers. If it is refused, the old size stays.
                unsafe { (set_limit.function)(abi::LIMIT_PRINTF_FIFO_SIZE, bytes) };
                size().map(Some)
            }
            (present, _) => present.map(Some),
        }
    }

    fn make_current(&self) -> Result<()> {
        self.enter().map(drop)
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        let mut total = 0;
        Ok(Some(on_device!(self, ask!(memory_info, &raw mut total))? as u64))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        on_device!(self, ask!(allocate, bytes))
    }

    fn window(&self, start: Place, _bytes: usize) -> Result<Handle> {
        Ok(address(start))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<HostMemory> {
        let address = on_device!(self, ask!(allocate_host, bytes, abi::HOST_MALLOC_PORTABLE))?;
        Ok(HostMemory { address, handle: address })
    }

    fn allocate_mapped(&self, bytes: usize) -> Result<HostMemory> {
        let coherent =
            if self.target.vendor == Vendor::Amd { abi::HOST_MALLOC_COHERENT } else { 0 };
        let flags = abi::HOST_MALLOC_MAPPED | coherent;
        let address = on_device!(self, ask!(allocate_host, bytes, flags))?;
        let handle = on_device!(self, ask!(map_host, address, 0));
        let free =
            |_: &Error| self.release(Object::Mapped(HostMemory { address, handle: address }));
        Ok(HostMemory { address, handle: handle.inspect_err(free)? })
    }

    fn release(&self, object: Object) {
        let released = match object {
            Object::Memory(memory) => on_device!(self, call!(free, memory)),
            Object::Pinned(host) | Object::Mapped(host) => {
                on_device!(self, call!(free_host, host.address))
            }
            Object::Stream(stream) => on_device!(self, call!(destroy_stream, stream)),
            Object::Event(event) => on_device!(self, call!(destroy_event, event)),
            Object::Module(module) => on_device!(self, call!(unload_module, module)),
            Object::Window(_) | Object::Function(_) => Ok(()),
        };
        released.ok();
    }

    fn create_stream(&self) -> Result<Handle> {
        on_device!(self, ask!(create_stream, abi::STREAM_NON_BLOCKING))
    }

    fn launch(&self, stream: Handle, function: Handle, grid: &Grid, args: &[RawArg]) -> Result<()> {
        let Some(([gx, gy, gz], [bx, by, bz])) = blocks(grid) else {
            return Err(Error::Misuse(format!("HIP cannot launch {grid:?}")));
        };
        let pointer = |arg: &RawArg| match arg {
            RawArg::Memory(handle) | RawArg::Mapped(handle) => ptr::from_ref(handle) as *mut c_void,
            RawArg::Bits32(bits) => ptr::from_ref(bits) as *mut c_void,
            RawArg::Bits64(bits) => ptr::from_ref(bits) as *mut c_void,
        };
        let mut pointers: Vec<_> = args.iter().map(pointer).collect();
        let (local, args, extra) =
            (grid.local_bytes as c_uint, pointers.as_mut_ptr(), ptr::null_mut());
        on_device!(
            self,
            call!(launch, function, gx, gy, gz, bx, by, bz, local, stream, args, extra)
        )
    }

    fn fill(&self, stream: Handle, to: Place, bytes: usize, word: u32) -> Result<()> {
        on_device!(self, call!(fill, address(to), word, bytes / size_of::<u32>(), stream))
    }

    fn copy(&self, stream: Handle, to: Place, from: Place, bytes: usize) -> Result<()> {
        on_device!(self, call!(copy, address(to), address(from), bytes, stream))
    }

    unsafe fn upload(
        &self,
        stream: Handle,
        to: Place,
        from: *const [u8],
        wait: bool,
    ) -> Result<()> {
        on_device!(self, call!(upload, address(to), from.cast(), from.len(), stream))?;
        if wait { self.finish(stream) } else { Ok(()) }
    }

    unsafe fn download(
        &self,
        stream: Handle,
        to: *mut [u8],
        from: Place,
        wait: bool,
    ) -> Result<()> {
        on_device!(self, call!(download, to.cast(), address(from), to.len(), stream))?;
        if wait { self.finish(stream) } else { Ok(()) }
    }

    fn finish(&self, stream: Handle) -> Result<()> {
        on_device!(self, call!(finish, stream))
    }

    fn record(&self, stream: Handle) -> Result<Handle> {
        let event = on_device!(self, ask!(create_event, 0))?;
        on_device!(self, call!(record, event, stream)).map(|()| event)
    }

    fn is_done(&self, event: Handle) -> Result<bool> {
        let query = self.enter()?.common.query_event;
        // SAFETY: the event is alive.
        match unsafe { (query.function)(event) } {
            abi::ERROR_NOT_READY => Ok(false),
            status => self.api.check(query.name, status).map(|()| true),
        }
    }

    fn wait(&self, event: Handle) -> Result<()> {
        on_device!(self, call!(wait, event))
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        let milliseconds = on_device!(self, ask!(elapsed, start, end))?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    fn connect(&self, peer: &dyn Driver) -> Result<bool> {
        let Some(peer) = self.sibling(peer) else { return Ok(false) };
        if on_device!(self, ask!(can_access_peer, self.ordinal, peer.ordinal))? == 0 {
            return Ok(false);
        }
        // SAFETY: both devices are open, and this one is current.
        let (call, status) = unsafe {
            match &self.api.platform {
                Platform::Amd(amd) => {
                    (amd.enable_peer.name, (amd.enable_peer.function)(peer.ordinal, 0))
                }
                Platform::Nvidia(cuda) => {
                    (cuda.enable_peer.name, (cuda.enable_peer.function)(peer.context, 0))
                }
            }
        };
        if status == abi::ERROR_TOO_MANY_PEERS {
            return Ok(false);
        }
        if status != abi::ERROR_PEER_ACCESS_ALREADY_ENABLED {
            self.api.check(call, status)?;
        }
        Ok(true)
    }

    fn copy_from_peer(
        &self,
        stream: Handle,
        to: Place,
        (peer, from): (&dyn Driver, Place),
        bytes: usize,
    ) -> Option<Result<()>> {
        let peer = self.sibling(peer)?;
        let (to, from) = (address(to), address(from));
        // SAFETY: both devices are open, and both places are in bounds.
        Some(self.enter().and_then(|api| unsafe {
            match &api.platform {
                Platform::Amd(amd) => {
                    call!(api, amd.copy_peer, to, self.ordinal, from, peer.ordinal, bytes, stream)
                }
                Platform::Nvidia(cuda) => {
                    call!(api, cuda.copy_peer, to, self.context, from, peer.context, bytes, stream)
                }
            }
        }))
    }
}
