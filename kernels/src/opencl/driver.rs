//! One device, in a context of its own so that its faults touch no neighbour.

use std::{
    ffi::{CStr, CString, c_void},
    ptr::{self, null, null_mut},
    time::Duration,
};

use opencl3::{
    command_queue as queue,
    context::context,
    device::{CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, Device as ClDevice},
    error_codes::CL_OUT_OF_RESOURCES,
    event, kernel, memory, program,
    types::{cl_buffer_region, cl_event},
};

use parking_lot::Mutex;

use super::{Blame, describe, enumerate::language};
use crate::{
    DeviceInfo, Error, Grid, Program, Result, Vendor,
    cache::{Cache, Key},
    driver::{Code, Driver, Function, Handle, HostMemory, Object, Place, RawArg},
};

pub struct OpenClDriver {
    device: ClDevice,
    info: DeviceInfo,
    context: Handle,
    /// For the commands that allocating and releasing need.
    housekeeping: Handle,
    /// A kernel's arguments are its own state, from setting them until it is enqueued.
    launching: Mutex<()>,
}

/// Enqueues a command that waits for no event, and whose own event is not wanted.
macro_rules! enqueue {
    ($function:ident($($arg:expr),*)) => {
        // SAFETY: by the contract of `Driver`, handles are alive and places are in bounds.
        unsafe { queue::$function($($arg,)* 0, null()) }.map(discard)
    };
}

fn discard(event: cl_event) {
    // SAFETY: the caller owns the event, and does not use it again.
    unsafe { event::release_event(event).ok() };
}

/// Adds a command's outcome to [`Blame`].
trait Queued {
    fn queued(self, call: &'static str, stream: Handle) -> Result<()>;
}

impl Queued for Result<(), i32> {
    /// A refusal may be about this command, or be news of an earlier one's fault. Only the
    /// queue's state tells which.
    fn queued(self, call: &'static str, stream: Handle) -> Result<()> {
        if self.is_err() {
            queue::finish(stream.0).awaiting("clFinish")?;
        }
        self.asking(call)
    }
}

impl OpenClDriver {
    pub fn open(device: ClDevice, info: &DeviceInfo) -> Result<Self> {
        let context = context::create_context(&[device.id()], null(), None, null_mut());
        let mut driver = Self {
            device,
            info: info.clone(),
            context: Handle(context.asking("clCreateContext")?),
            housekeeping: Handle::NULL,
            launching: Mutex::default(),
        };
        driver.housekeeping = driver.create_stream()?;
        Ok(driver)
    }

    /// Builds a program that was just created, or releases it and gives the log.
    fn build(&self, created: Result<*mut c_void, i32>, options: &CStr) -> Result<Handle, String> {
        let (module, id) = (created.map_err(describe)?, self.device.id());
        let Err(code) = program::build_program(module, &[id], options, None, null_mut()) else {
            return Ok(Handle(module));
        };
        let log = program::get_program_build_info(module, id, program::CL_PROGRAM_BUILD_LOG);
        self.release(Object::Module(Handle(module)));
        Err(format!("{}\n{}", describe(code), log.map(String::from).unwrap_or_default().trim()))
    }

    fn create_buffer(&self, flags: u64, bytes: usize) -> Result<Handle> {
        // SAFETY: the context is alive, and no host memory is given.
        let buffer = unsafe { memory::create_buffer(self.context.0, flags, bytes, null_mut()) };
        allocating(buffer, "clCreateBuffer").map(Handle)
    }
}

fn allocating<T>(result: Result<T, i32>, call: &'static str) -> Result<T> {
    match result {
        Err(code @ CL_OUT_OF_RESOURCES) => Err(Error::OutOfMemory { call, answer: describe(code) }),
        other => other.asking(call),
    }
}

impl Drop for OpenClDriver {
    fn drop(&mut self) {
        if self.housekeeping != Handle::NULL {
            self.release(Object::Stream(self.housekeeping));
        }
        // SAFETY: `open` made the context, and every object of this driver is gone.
        unsafe { context::release_context(self.context.0).ok() };
    }
}

impl Driver for OpenClDriver {
    fn compile(&self, source: &Program, cache: &Cache) -> Result<Code> {
        let failed = |log| Error::Compile { program: source.to_string(), log };
        let DeviceInfo { model, driver, runtime, target, .. } = &self.info;
        let text = source.text(target);
        // Some compilers count their warnings on standard error.
        let options = format!("-cl-std={} -w", language(self.device));
        let key = Key::of(&[&text, &options, model, &target.architecture, driver, runtime]);
        let options = CString::new(options).map_err(|error| failed(error.to_string()))?;

        if let Some(binary) = cache.load(key) {
            // SAFETY: the device is the context's own, and the binary's checksum was right.
            let created = unsafe {
                program::create_program_with_binary(self.context.0, &[self.device.id()], &[&binary])
            };
            if let Ok(module) = self.build(created, &options) {
                return Ok(Code::Loaded(module));
            }
        }
        let created = program::create_program_with_source(self.context.0, &[&text]);
        let module = self.build(created, &options).map_err(failed)?;
        cache.store(key, || {
            let binaries =
                program::get_program_info(module.0, program::CL_PROGRAM_BINARIES).ok()?;
            Vec::<Vec<u8>>::from(binaries).pop().filter(|binary| !binary.is_empty())
        });
        Ok(Code::Loaded(module))
    }

    fn load(&self, code: &Code) -> Result<Handle> {
        match code {
            Code::Loaded(module) => Ok(*module),
            Code::Image(_) => Err(Error::Misuse("OpenCL loads programs as it builds them".into())),
        }
    }

    fn function(&self, module: Handle, name: &CStr) -> Result<Function> {
        let handle = Handle(kernel::create_kernel(module.0, name).asking("clCreateKernel")?);
        let ask = |what| {
            kernel::get_kernel_work_group_info(handle.0, self.device.id(), what)
                .asking("clGetKernelWorkGroupInfo")
        };
        Ok(Function {
            handle,
            largest_group: ask(kernel::CL_KERNEL_WORK_GROUP_SIZE)?.into(),
            static_local_bytes: u64::from(ask(kernel::CL_KERNEL_LOCAL_MEM_SIZE)?) as usize,
        })
    }

    fn reserve_printf(&self, _bytes: usize) -> Result<Option<usize>> {
        Ok(self.device.printf_buffer_size().ok())
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        if self.info.target.vendor != Vendor::Amd {
            return Ok(None);
        }
        let answer = self.device.get_data(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD).unwrap_or_default();
        Ok(answer.first_chunk().map(|&kibibytes| u64::from_ne_bytes(kibibytes) << 10))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let buffer = self.create_buffer(memory::CL_MEM_READ_WRITE, bytes)?;
        // Runtimes put off allocating until the first use, where a shortage looks like a fault.
        let (stream, zero) = (self.housekeeping.0, ptr::from_ref(&0u8).cast());
        let touched = enqueue!(enqueue_fill_buffer(stream, buffer.0, zero, 1, 0, 1));
        allocating(touched.and_then(|()| queue::finish(stream)), "clEnqueueFillBuffer")
            .inspect_err(|_| self.release(Object::Memory(buffer)))?;
        Ok(buffer)
    }

    fn window(&self, start: Place, bytes: usize) -> Result<Handle> {
        let region = cl_buffer_region { origin: start.offset, size: bytes };
        let (kind, region) = (memory::CL_BUFFER_CREATE_TYPE_REGION, ptr::from_ref(&region).cast());
        // SAFETY: the buffer is alive, and the region is what this kind of sub-buffer takes.
        let window = unsafe { memory::create_sub_buffer(start.memory.0, 0, kind, region) };
        window.asking("clCreateSubBuffer").map(Handle)
    }

    /// A mapped buffer that the runtime allocated on the host is OpenCL's way to pinned memory.
    fn allocate_pinned(&self, bytes: usize) -> Result<HostMemory> {
        let handle = self.create_buffer(memory::CL_MEM_ALLOC_HOST_PTR, bytes)?;
        let (stream, access) = (self.housekeeping.0, memory::CL_MAP_READ | memory::CL_MAP_WRITE);
        let mut address = null_mut();
        let mapped =
            enqueue!(enqueue_map_buffer(stream, handle.0, 1, access, 0, bytes, &mut address));
        allocating(mapped, "clEnqueueMapBuffer")
            .inspect_err(|_| self.release(Object::Memory(handle)))?;
        Ok(HostMemory { address: Handle(address), handle })
    }

    fn allocate_mapped(&self, bytes: usize) -> Result<HostMemory> {
        let flags = memory::CL_MEM_READ_WRITE
            | memory::CL_MEM_SVM_FINE_GRAIN_BUFFER
            | memory::CL_MEM_SVM_ATOMICS;
        // SAFETY: the context is alive, and zero asks for the default alignment.
        let address = unsafe { memory::svm_alloc(self.context.0, flags, bytes, 0) };
        let address = Handle(address.asking("clSVMAlloc")?);
        Ok(HostMemory { address, handle: address })
    }

    fn release(&self, object: Object) {
        if let Object::Pinned(HostMemory { address, handle }) = object {
            let stream = self.housekeeping.0;
            let unmapped = enqueue!(enqueue_unmap_mem_object(stream, handle.0, address.0));
            unmapped.and_then(|()| queue::finish(stream)).ok();
        }
        // SAFETY: each object has one owner, which releases it once.
        let released = unsafe {
            match object {
                Object::Memory(handle)
                | Object::Window(handle)
                | Object::Pinned(HostMemory { handle, .. }) => memory::release_mem_object(handle.0),
                Object::Mapped(host) => memory::svm_free(self.context.0, host.address.0),
                Object::Stream(stream) => queue::release_command_queue(stream.0),
                Object::Event(event) => event::release_event(event.0),
                Object::Module(module) => program::release_program(module.0),
                Object::Function(function) => kernel::release_kernel(function.0),
            }
        };
        released.ok();
    }

    fn create_stream(&self) -> Result<Handle> {
        let properties = queue::CL_QUEUE_PROFILING_ENABLE;
        // SAFETY: the device is the context's own.
        let stream =
            unsafe { queue::create_command_queue(self.context.0, self.device.id(), properties) };
        stream.asking("clCreateCommandQueue").map(Handle)
    }

    fn launch(&self, stream: Handle, function: Handle, grid: &Grid, args: &[RawArg]) -> Result<()> {
        let _launching = self.launching.lock();
        for (index, arg) in (0..).zip(args) {
            set_argument(function, index, arg).asking("clSetKernelArg")?;
        }
        if grid.local_bytes > 0 {
            // SAFETY: a null value asks for local memory of that size.
            unsafe {
                kernel::set_kernel_arg(function.0, args.len() as u32, grid.local_bytes, null())
            }
            .asking("clSetKernelArg")?;
        }
        let (offset, global) = (grid.offset.as_ptr(), grid.global.as_ptr());
        let group = grid.group.as_ref().map_or(null(), |group| group.as_ptr());
        let dimensions = grid.dimensions as u32;
        enqueue!(enqueue_nd_range_kernel(stream.0, function.0, dimensions, offset, global, group))
            .queued("clEnqueueNDRangeKernel", stream)
    }

    fn fill(&self, stream: Handle, to: Place, bytes: usize, word: u32) -> Result<()> {
        let pattern = ptr::from_ref(&word).cast();
        enqueue!(enqueue_fill_buffer(
            stream.0,
            to.memory.0,
            pattern,
            size_of::<u32>(),
            to.offset,
            bytes
        ))
        .queued("clEnqueueFillBuffer", stream)
    }

    fn copy(&self, stream: Handle, to: Place, from: Place, bytes: usize) -> Result<()> {
        enqueue!(enqueue_copy_buffer(
            stream.0,
            from.memory.0,
            to.memory.0,
            from.offset,
            to.offset,
            bytes
        ))
        .queued("clEnqueueCopyBuffer", stream)
    }

    unsafe fn upload(
        &self,
        stream: Handle,
        to: Place,
        from: *const [u8],
        wait: bool,
    ) -> Result<()> {
        let (bytes, from) = (from.len(), from.cast());
        enqueue!(enqueue_write_buffer(stream.0, to.memory.0, wait.into(), to.offset, bytes, from))
            .queued("clEnqueueWriteBuffer", stream)
    }

    unsafe fn download(
        &self,
        stream: Handle,
        to: *mut [u8],
        from: Place,
        wait: bool,
    ) -> Result<()> {
        let (bytes, to) = (to.len(), to.cast());
        let read = enqueue!(enqueue_read_buffer(
            stream.0,
            from.memory.0,
            wait.into(),
            from.offset,
            bytes,
            to
        ));
        let call = "clEnqueueReadBuffer";
        if wait { read.awaiting(call) } else { read.queued(call, stream) }
    }

    fn finish(&self, stream: Handle) -> Result<()> {
        queue::finish(stream.0).awaiting("clFinish")
    }

    fn record(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the queue is alive, and the list of events is empty.
        let marker = unsafe { queue::enqueue_marker_with_wait_list(stream.0, 0, null()) };
        let marker = marker.awaiting("clEnqueueMarkerWithWaitList")?;
        queue::flush(stream.0).awaiting("clFlush").map(|()| Handle(marker))
    }

    fn is_done(&self, marker: Handle) -> Result<bool> {
        let status = event::get_event_info(marker.0, event::CL_EVENT_COMMAND_EXECUTION_STATUS);
        match i32::from(status.awaiting("clGetEventInfo")?) {
            code @ ..0 => Err(code).awaiting("a queued command"),
            status => Ok(status == event::CL_COMPLETE),
        }
    }

    fn wait(&self, marker: Handle) -> Result<()> {
        event::wait_for_events(&[marker.0]).awaiting("clWaitForEvents")
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        let nanoseconds = |marker: Handle| {
            event::get_event_profiling_info(marker.0, event::CL_PROFILING_COMMAND_END)
                .asking("clGetEventProfilingInfo")
                .map(u64::from)
        };
        Ok(Duration::from_nanos(nanoseconds(end)?.saturating_sub(nanoseconds(start)?)))
    }
}

fn set_argument(function: Handle, index: u32, arg: &RawArg) -> Result<(), i32> {
    let (size, value) = match arg {
        RawArg::Mapped(address) => {
            // SAFETY: the address came from `clSVMAlloc`, and the caller holds the launch lock.
            return unsafe { kernel::set_kernel_arg_svm_pointer(function.0, index, address.0) };
        }
        RawArg::Memory(handle) => (size_of_val(handle), ptr::from_ref(handle).cast()),
        RawArg::Bits32(bits) => (size_of_val(bits), ptr::from_ref(bits).cast()),
        RawArg::Bits64(bits) => (size_of_val(bits), ptr::from_ref(bits).cast()),
    };
    // SAFETY: the value has that size, and the caller holds the launch lock.
    unsafe { kernel::set_kernel_arg(function.0, index, size, value) }
}
