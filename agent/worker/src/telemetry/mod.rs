//! Reads the boards, the ports and the host. It only ever reads: no clock, limit or mode is changed.

mod amdgpu;
mod capture;
mod node;
mod nvml;
mod pcie;
mod sampler;
mod sheet;
mod sysfs;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use gpufarm_model::{BoardReading, BoardState, Device, LibraryAttempt, PciAddress, format_bytes};
use gpufarm_pipe::system_root;

pub use self::sampler::Sampler;
use self::sysfs::SysPath;

/// How long the search for a device's board waits for boards that do not answer.
const SEARCH: Duration = Duration::from_secs(20);

/// One board. Any call may block for ever.
pub trait Board: Send {
    /// What to call the board if it cannot be identified. This never blocks.
    fn label(&self) -> String;

    /// A reading with no gauges.
    fn identify(&self) -> Result<BoardReading, Unnamed>;

    /// Adds the gauges, and the reason for each that cannot be read.
    fn read(&self, reading: &mut BoardReading);

    /// The sign that another process is using the board, if there is one.
    fn user(&self) -> Option<String>;
}

/// Why a board that its driver counts cannot be identified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unnamed {
    State(BoardState),
    /// An error with no stated cause. It is the board's fault if its neighbours answer.
    Failed(String),
    /// Such as a lack of permission.
    SetUp(String),
}

/// What one source of telemetry has to offer.
struct Source {
    boards: Vec<Box<dyn Board>>,
    attempt: LibraryAttempt,
    /// Why it gives nothing, though it is installed and its driver is loaded.
    read_error: Option<String>,
}

fn root() -> SysPath {
    SysPath::root(&system_root())
}

fn sources() -> [Source; 2] {
    [nvml::source(&root()), amdgpu::source(&root())]
}

/// The addresses of AMD's GPUs and partitions, in the order in which ROCm lists them.
pub fn amd_addresses() -> Vec<PciAddress> {
    amdgpu::kfd::Topology::read(&root()).partitions.iter().map(|it| it.pci).collect()
}

/// The board that carries a device.
pub struct Carrier {
    /// The device's index among those that were asked about.
    pub device: usize,
    pub identity: BoardReading,
    pub board: Box<dyn Board>,
}

pub fn carriers_of(devices: &[Device]) -> Vec<Carrier> {
    let boards: Vec<_> = sources().into_iter().flat_map(|source| source.boards).collect();
    let (answer, answers) = mpsc::sync_channel(boards.len());
    // A thread for each, so that a dead neighbour does not hold up a sound device.
    for board in boards {
        let answer = answer.clone();
        thread::spawn(move || _ = answer.send((board.identify(), board)));
    }
    drop(answer);
    let began = Instant::now();
    let next = || answers.recv_timeout(SEARCH.saturating_sub(began.elapsed())).ok();
    let carried = |(identity, board): (Result<BoardReading, Unnamed>, _)| {
        let identity = identity.ok()?;
        let device = devices.iter().position(|device| identity.is_of(device))?;
        Some(Carrier { device, identity, board })
    };
    std::iter::from_fn(next).filter_map(carried).take(devices.len()).collect()
}

/// Memory in use shows a process that a container's view of the process list would hide.
fn memory_user(used: u64, total: u64) -> Option<String> {
    let kept_by_driver = (total / 20).max(1 << 30);
    (used > kept_by_driver)
        .then(|| format!("another process holds {} of its memory", format_bytes(used)))
}
