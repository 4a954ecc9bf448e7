//! Queues of work, and the events that time them.

use std::{sync::Arc, time::Duration};

use bytemuck::Pod;

use parking_lot::Mutex;

use crate::{
    Arg, Error, Grid, Kernel, Pinned, Result, Span,
    device::{Context, Owned},
    driver::{Driver, Handle, Object, Place},
};

/// The most host memory used at once by a copy between devices that goes through the host.
const STAGING_BYTES: usize = 16 << 20;

/// A queue whose work is done in order. Calls return at once unless they say that they wait.
#[derive(Clone)]
pub struct Stream(Arc<Queue>);

struct Queue {
    handle: Handle,
    progress: Mutex<Progress>,
    owner: Owned,
}

/// Counts of commands, which tell whether the device has anything left to do.
#[derive(Default)]
struct Progress {
    submitted: u64,
    finished: u64,
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let handle = context.call(|driver| driver.create_stream())?;
        let owner = context.own(Object::Stream(handle));
        Ok(Self(Arc::new(Queue { handle, progress: Mutex::default(), owner })))
    }

    /// The arguments must match the kernel's parameters in number and size.
    pub fn launch(&self, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<()> {
        if !Arc::ptr_eq(self.context(), &kernel.owner.context) {
            return Err(Error::Misuse("a kernel was launched on another device".to_owned()));
        }
        if !(1..=3).contains(&grid.dimensions) || grid.global.contains(&0) {
            return Err(Error::Misuse(format!("{grid:?} holds no work")));
        }
        let args: Vec<_> = args.iter().map(|arg| arg.0).collect();
        self.submit(|driver, stream| driver.launch(stream, kernel.function.handle, &grid, &args))
    }

    /// Repeats a word over a span whose bounds are multiples of four.
    pub fn fill<'a>(&self, to: impl Into<Span<'a>>, word: u32) -> Result<()> {
        let (to, bytes) = to.into().locate(self.context())?;
        if !(to.offset | bytes).is_multiple_of(size_of::<u32>()) {
            return Err(Error::Misuse("a fill must cover whole words".to_owned()));
        }
        self.transfer(bytes, |driver, stream| driver.fill(stream, to, bytes, word))
    }

    /// Copies between two spans of this device that are equally long and do not overlap.
    pub fn copy<'a>(&self, to: impl Into<Span<'a>>, from: impl Into<Span<'a>>) -> Result<()> {
        let (from, bytes) = from.into().locate(self.context())?;
        let to = self.locate_exactly(to.into(), bytes)?;
        self.transfer(bytes, |driver, stream| driver.copy(stream, to, from, bytes))
    }

    /// Copies from another device, whose work on that span must have finished. Waits if the
    /// runtime cannot copy between the two, as OpenCL's contexts cannot.
    pub fn copy_from_peer(&self, to: Span<'_>, from: Span<'_>, peer: &Stream) -> Result<()> {
        let (source, bytes) = from.locate(peer.context())?;
        let place = self.locate_exactly(to, bytes)?;
        let mut queued = bytes == 0;
        self.transfer(bytes, |driver, stream| {
            let from = (&*peer.context().driver, source);
            let result = driver.copy_from_peer(stream, place, from, bytes);
            queued = result.is_some();
            result.unwrap_or(Ok(()))
        })?;
        if queued {
            return Ok(());
        }
        let mut staging = vec![0; bytes.min(STAGING_BYTES)];
        for done in (0..bytes).step_by(STAGING_BYTES) {
            let part = &mut staging[..(bytes - done).min(STAGING_BYTES)];
            peer.read_at(part, Place { offset: source.offset + done, ..source })?;
            self.write_at(Place { offset: place.offset + done, ..place }, part)?;
        }
        Ok(())
    }

    /// Copies a slice to a span of the same size, and waits.
    pub fn write<'a, T: Pod>(&self, to: impl Into<Span<'a>>, from: &[T]) -> Result<()> {
        let from = bytemuck::cast_slice(from);
        self.write_at(self.locate_exactly(to.into(), from.len())?, from)
    }

    /// Copies a span to a slice of the same size, and waits.
    pub fn read<'a, T: Pod>(&self, to: &mut [T], from: impl Into<Span<'a>>) -> Result<()> {
        let to = bytemuck::cast_slice_mut(to);
        let from = self.locate_exactly(from.into(), to.len())?;
        self.read_at(to, from)
    }

    /// Fills a span from pinned memory, starting at `offset` there.
    pub fn upload<'a>(&self, to: impl Into<Span<'a>>, from: &Pinned, offset: usize) -> Result<()> {
        let (to, bytes) = to.into().locate(self.context())?;
        let from = from.lend(self, offset, bytes)?;
        // SAFETY: `Pinned` neither shows nor frees its memory before this stream has finished.
        self.transfer(bytes, |driver, stream| unsafe { driver.upload(stream, to, from, false) })
    }

    /// Copies a span to pinned memory, starting at `offset` there.
    pub fn download<'a>(
        &self,
        to: &Pinned,
        offset: usize,
        from: impl Into<Span<'a>>,
    ) -> Result<()> {
        let (from, bytes) = from.into().locate(self.context())?;
        let to = to.lend(self, offset, bytes)?;
        // SAFETY: `Pinned` neither shows nor frees its memory before this stream has finished.
        self.transfer(bytes, |driver, stream| unsafe { driver.download(stream, to, from, false) })
    }

    /// Marks the present end of the queue, and sends the work before it on its way.
    pub fn record(&self) -> Result<Event> {
        let handle = self.submit(|driver, stream| driver.record(stream))?;
        let _owner = self.context().own(Object::Event(handle));
        Ok(Event { handle, position: self.position(), stream: self.clone(), _owner })
    }

    /// Waits for all the work queued so far.
    pub fn finish(&self) -> Result<()> {
        let position = self.position();
        self.context().call(|driver| driver.finish(self.0.handle))?;
        self.reached(position);
        Ok(())
    }

    /// Waits for what `work` queues, and returns the time that it took by the device's clock.
    pub fn time<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        let start = self.record()?;
        work()?;
        Ok(self.record()?.since(&start)?)
    }

    fn write_at(&self, to: Place, from: &[u8]) -> Result<()> {
        // SAFETY: the driver waits for the copy, and `from` is borrowed until then.
        self.transfer(from.len(), |driver, stream| unsafe {
            driver.upload(stream, to, from, true)
        })?;
        self.finish()
    }

    fn read_at(&self, to: &mut [u8], from: Place) -> Result<()> {
        // SAFETY: the driver waits for the copy, and `to` is borrowed until then.
        self.transfer(to.len(), |driver, stream| unsafe {
            driver.download(stream, to, from, true)
        })?;
        self.finish()
    }

    fn locate_exactly(&self, span: Span<'_>, bytes: usize) -> Result<Place> {
        match span.locate(self.context())? {
            (place, length) if length == bytes => Ok(place),
            (_, length) => Err(Error::Misuse(format!("a copy between {length} and {bytes} bytes"))),
        }
    }

    /// OpenCL refuses a transfer of nothing.
    fn transfer(
        &self,
        bytes: usize,
        command: impl FnOnce(&dyn Driver, Handle) -> Result<()>,
    ) -> Result<()> {
        if bytes == 0 { Ok(()) } else { self.submit(command) }
    }

    pub(crate) fn submit<T>(
        &self,
        command: impl FnOnce(&dyn Driver, Handle) -> Result<T>,
    ) -> Result<T> {
        self.context().call(|driver| {
            let mut progress = self.0.progress.lock();
            // Before the command, since a blocking copy is over when the driver returns.
            let was_idle = progress.submitted == progress.finished;
            if was_idle {
                self.context().begin_work();
            }
            let queued = command(driver, self.0.handle);
            match queued {
                Ok(_) => progress.submitted += 1,
                Err(_) if was_idle => self.context().end_work(),
                Err(_) => {}
            }
            queued
        })
    }

    fn position(&self) -> u64 {
        self.0.progress.lock().submitted
    }

    fn reached(&self, position: u64) {
        let mut progress = self.0.progress.lock();
        if position > progress.finished {
            progress.finished = position;
            if position == progress.submitted {
                self.context().end_work();
            }
        }
    }

    fn context(&self) -> &Arc<Context> {
        &self.0.owner.context
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let progress = self.progress.lock();
        if progress.submitted != progress.finished {
            // A fault is remembered by the context, and nobody is left to hear of anything else.
            self.owner.context.call(|driver| driver.finish(self.handle)).ok();
            self.owner.context.end_work();
        }
    }
}

/// A point in a stream.
pub struct Event {
    handle: Handle,
    position: u64,
    _owner: Owned,
    stream: Stream,
}

impl Event {
    /// Whether the stream has got here.
    pub fn is_done(&self) -> Result<bool> {
        let done = self.stream.context().call(|driver| driver.is_done(self.handle))?;
        if done {
            self.stream.reached(self.position);
        }
        Ok(done)
    }

    pub fn wait(&self) -> Result<()> {
        self.stream.context().call(|driver| driver.wait(self.handle))?;
        self.stream.reached(self.position);
        Ok(())
    }

    /// Waits for both events of one device, and returns the time between them by its clock.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        if !Arc::ptr_eq(self.stream.context(), start.stream.context()) {
            return Err(Error::Misuse("events of two devices were compared".to_owned()));
        }
        start.wait()?;
        self.wait()?;
        self.stream.context().call(|driver| driver.elapsed(start.handle, self.handle))
    }
}
