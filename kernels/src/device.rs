//! An open device: its programs, its health, and who is told when it is at work.

use std::{
    collections::HashMap,
    ffi::CString,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;

use crate::{
    DeviceInfo, Error, Kernel, Program, Result, Stream, Target,
    cache::Cache,
    driver::{Code, Driver, Handle, Object},
};

/// What the process is doing with a device, so that a hang or a death can be laid at the right door.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Compiling,
    /// A call into the runtime is under way, such as an allocation, and no work is queued.
    Calling,
    /// Kernels or copies are queued on the device.
    Working,
    Idle,
}

/// Told of each [`Activity`] before it begins. It may be told the same one twice in a row.
pub type Watcher = Arc<dyn Fn(Activity) + Send + Sync>;

/// An open device. Clones share its context.
#[derive(Clone)]
pub struct Device {
    context: Arc<Context>,
    programs: Arc<Mutex<HashMap<Program, Arc<Build>>>>,
    stream: Stream,
}

#[derive(Default)]
struct Build {
    code: OnceLock<Result<Code>>,
    module: OnceLock<Result<(Handle, Arc<Owned>)>>,
}

impl Device {
    pub(crate) fn new(info: DeviceInfo, driver: Box<dyn Driver>, cache: Cache) -> Result<Self> {
        let context = Arc::new(Context {
            info,
            driver,
            cache,
            watcher: Mutex::default(),
            calls: AtomicUsize::new(0),
            busy_streams: AtomicUsize::new(0),
            broken: AtomicBool::new(false),
        });
        Ok(Self { stream: Stream::new(&context)?, context, programs: Arc::default() })
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.context.info
    }

    pub fn target(&self) -> &Target {
        &self.context.info.target
    }

    /// Whether the device has reported a fault. Only a new process can use it again.
    pub fn is_broken(&self) -> bool {
        self.context.broken.load(SeqCst)
    }

    /// Sets or removes the one watcher.
    pub fn watch(&self, watcher: Option<Watcher>) {
        *self.context.watcher.lock() = watcher;
    }

    /// The stream that every device starts with.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// A stream whose work may overlap that of the others.
    pub fn new_stream(&self) -> Result<Stream> {
        Stream::new(&self.context)
    }

    /// Compiles a program ahead of its use. Threads may compile different programs at once.
    pub fn compile(&self, program: &Program) -> Result<()> {
        self.code(program, &self.build(program)).map(drop)
    }

    /// Finds a kernel, compiling and loading its program if that has not been done.
    pub fn kernel(&self, program: &Program, name: &str) -> Result<Kernel> {
        let name = CString::new(name).map_err(|error| Error::Misuse(error.to_string()))?;
        let build = self.build(program);
        let code = self.code(program, &build)?;
        let load = || {
            let module = self.context.call(|driver| driver.load(code))?;
            Ok((module, Arc::new(self.context.own(Object::Module(module)))))
        };
        let (module, owner) = build.module.get_or_init(load).clone()?;
        let function = self.context.call(|driver| driver.function(module, &name))?;
        Ok(Kernel::new(&self.context, function, owner))
    }

    /// Asks for a printf buffer of at least `bytes`, before the first kernel that prints is
    /// loaded. Returns the size in force, or `None` where the runtime states no limit.
    pub fn reserve_printf(&self, bytes: usize) -> Result<Option<usize>> {
        self.context.call(|driver| driver.reserve_printf(bytes))
    }

    /// Free device memory in bytes, where the runtime tells.
    pub fn free_memory(&self) -> Result<Option<u64>> {
        self.context.call(|driver| driver.free_memory())
    }

    /// Opens a direct path to the peer's memory, and says whether there is one. Without it
    /// [`Stream::copy_from_peer`] goes through the host.
    pub fn connect(&self, peer: &Device) -> Result<bool> {
        self.context.call(|driver| driver.connect(&*peer.context.driver))
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    fn build(&self, program: &Program) -> Arc<Build> {
        self.programs.lock().entry(program.clone()).or_default().clone()
    }

    fn code<'a>(&self, program: &Program, build: &'a Build) -> Result<&'a Code> {
        let compile = || {
            self.context.announce(|| Activity::Compiling);
            let code = self.context.driver.compile(program, &self.context.cache);
            self.context.announce_activity();
            code
        };
        build.code.get_or_init(compile).as_ref().map_err(Error::clone)
    }
}

/// What all the objects of one device share.
pub(crate) struct Context {
    pub info: DeviceInfo,
    pub driver: Box<dyn Driver>,
    cache: Cache,
    watcher: Mutex<Option<Watcher>>,
    /// Calls under way.
    calls: AtomicUsize,
    /// Streams with work queued.
    busy_streams: AtomicUsize,
    broken: AtomicBool,
}

impl Context {
    /// The one way to the device, so that the watcher misses nothing.
    pub fn call<T>(&self, call: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        self.calls.fetch_add(1, SeqCst);
        self.announce_activity();
        let result = call(&*self.driver);
        if matches!(result, Err(Error::Fault { .. })) {
            self.broken.store(true, SeqCst);
        }
        self.calls.fetch_sub(1, SeqCst);
        self.announce_activity();
        result
    }

    pub fn begin_work(&self) {
        self.busy_streams.fetch_add(1, SeqCst);
        self.announce_activity();
    }

    pub fn end_work(&self) {
        self.busy_streams.fetch_sub(1, SeqCst);
        self.announce_activity();
    }

    pub fn own(self: &Arc<Self>, object: Object) -> Owned {
        Owned { context: self.clone(), object }
    }

    fn announce_activity(&self) {
        self.announce(|| match (self.busy_streams.load(SeqCst), self.calls.load(SeqCst)) {
            (0, 0) => Activity::Idle,
            (0, _) => Activity::Calling,
            _ => Activity::Working,
        });
    }

    /// The activity is read under the lock, so that the last announcement is never out of date.
    fn announce(&self, activity: impl FnOnce() -> Activity) {
        if let Some(watcher) = &*self.watcher.lock() {
            watcher(activity());
        }
    }
}

/// Releases a runtime's object when dropped.
pub(crate) struct Owned {
    pub context: Arc<Context>,
    object: Object,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Releasing on a broken device may hang, and its fault has yet to be reported.
        if !self.context.broken.load(SeqCst) {
            _ = self.context.call(|driver| {
                driver.release(self.object);
                Ok(())
            });
        }
    }
}
