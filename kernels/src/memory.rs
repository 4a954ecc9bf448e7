//! Device memory, and the two kinds of host memory that a device can reach.

use std::{
    ops::Range,
    ptr, slice,
    sync::{Arc, atomic::AtomicU64},
};

use bytemuck::Pod;

use parking_lot::Mutex;

use crate::{
    Device, Error, Result, Stream,
    device::{Context, Owned},
    driver::{Handle, HostMemory, Object, Place},
};

/// A window's offset must be a multiple of this, which satisfies every OpenCL device.
pub const WINDOW_ALIGNMENT: usize = 4096;

impl Device {
    /// Device memory whose contents are undefined. It is committed now, not at its first use.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let handle = self.context().call(|driver| driver.allocate(bytes.max(1)))?;
        let owner = Arc::new(self.context().own(Object::Memory(handle)));
        Ok(Buffer {
            _window: None,
            owner,
            handle,
            start: Place { memory: handle, offset: 0 },
            bytes,
        })
    }

    /// Zeroed, page-locked host memory, for transfers at full speed.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<Pinned> {
        let memory = self.context().call(|driver| driver.allocate_pinned(bytes.max(1)))?;
        // SAFETY: the driver has just allocated this many bytes there.
        unsafe { ptr::write_bytes(memory.address.0.cast::<u8>(), 0, bytes) };
        let _owner = self.context().own(Object::Pinned(memory));
        Ok(Pinned { memory, bytes, users: Mutex::default(), _owner })
    }

    /// Zeroed host memory that a running kernel shares. Needs [`Target::mapped_memory`].
    ///
    /// [`Target::mapped_memory`]: crate::Target::mapped_memory
    pub fn allocate_mapped(&self, words: usize) -> Result<Mapped> {
        let bytes = words.max(1) * size_of::<u64>();
        let memory = self.context().call(|driver| driver.allocate_mapped(bytes))?;
        // SAFETY: the driver has just allocated this many bytes there.
        unsafe { ptr::write_bytes(memory.address.0.cast::<u8>(), 0, bytes) };
        Ok(Mapped { memory, words, _owner: self.context().own(Object::Mapped(memory)) })
    }
}

/// Device memory. Every offset and length is in bytes.
pub struct Buffer {
    _window: Option<Owned>,
    owner: Arc<Owned>,
    /// What a kernel is given.
    handle: Handle,
    /// Within the whole allocation.
    start: Place,
    bytes: usize,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A part of the buffer, to fill or copy. Its bounds are checked when it is used.
    pub fn span(&self, range: Range<usize>) -> Span<'_> {
        Span { buffer: self, start: range.start, end: range.end }
    }

    /// A part of the buffer that can be given to a kernel. See [`WINDOW_ALIGNMENT`].
    pub fn window(&self, range: Range<usize>) -> Result<Buffer> {
        let context = &self.owner.context;
        let (start, bytes) = self.span(range.clone()).locate(context)?;
        if bytes == 0 || !range.start.is_multiple_of(WINDOW_ALIGNMENT) {
            return Err(Error::Misuse(format!("the window {range:?} is empty or misaligned")));
        }
        let handle = context.call(|driver| driver.window(start, bytes))?;
        let _window = Some(context.own(Object::Window(handle)));
        Ok(Buffer { _window, owner: self.owner.clone(), handle, start, bytes })
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }
}

/// A range of a [`Buffer`]. A reference to a buffer converts to the whole of it.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    buffer: &'a Buffer,
    start: usize,
    end: usize,
}

impl<'a> From<&'a Buffer> for Span<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        buffer.span(0..buffer.bytes)
    }
}

impl Span<'_> {
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.buffer.owner.context
    }

    /// The span's start and length, if it lies within its buffer and on the given device.
    pub(crate) fn locate(&self, device: &Arc<Context>) -> Result<(Place, usize)> {
        let Self { buffer, start, end } = *self;
        if !Arc::ptr_eq(device, self.context()) {
            return Err(Error::Misuse("a buffer was used on another device".to_owned()));
        }
        if start > end || end > buffer.bytes {
            return Err(Error::Misuse(format!("{start}..{end} is outside 0..{}", buffer.bytes)));
        }
        Ok((Place { offset: buffer.start.offset + start, ..buffer.start }, end - start))
    }
}

/// Page-locked host memory, which streams read and write while the host does something else.
pub struct Pinned {
    memory: HostMemory,
    bytes: usize,
    /// The streams that may still be transferring it.
    users: Mutex<Vec<Stream>>,
    _owner: Owned,
}

impl Pinned {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The contents, once every stream that was given this memory has finished.
    pub fn contents<T: Pod>(&mut self) -> Result<&mut [T]> {
        self.wait_for_users()?;
        // SAFETY: the memory is ours and initialised. No transfer is under way, and none can
        // start while `self` is borrowed.
        let bytes =
            unsafe { slice::from_raw_parts_mut(self.memory.address.0.cast::<u8>(), self.bytes) };
        bytemuck::try_cast_slice_mut(bytes).map_err(|error| Error::Misuse(error.to_string()))
    }

    /// Lends a part to a stream until that has finished.
    pub(crate) fn lend(&self, stream: &Stream, offset: usize, bytes: usize) -> Result<*mut [u8]> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.bytes) {
            return Err(Error::Misuse(format!("{offset}+{bytes} is outside 0..{}", self.bytes)));
        }
        let mut users = self.users.lock();
        if !users.contains(stream) {
            users.push(stream.clone());
        }
        let start = self.memory.address.0.cast::<u8>().wrapping_add(offset);
        Ok(ptr::slice_from_raw_parts_mut(start, bytes))
    }

    fn wait_for_users(&self) -> Result<()> {
        let mut users = self.users.lock();
        users.iter().try_for_each(Stream::finish)?;
        users.clear();
        Ok(())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // If this fails the device is broken, and the memory is never freed.
        self.wait_for_users().ok();
    }
}

/// Host memory that the host and a running kernel both use. It must outlive that kernel.
pub struct Mapped {
    memory: HostMemory,
    words: usize,
    _owner: Owned,
}

impl Mapped {
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is ours, aligned and initialised, and atomics allow other writers.
        unsafe { slice::from_raw_parts(self.memory.address.0.cast(), self.words) }
    }

    pub(crate) fn handle(&self) -> Handle {
        self.memory.handle
    }
}
