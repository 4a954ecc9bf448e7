//! Gets a device to itself: first from every other farmctl on the host, and then from other work.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread::sleep;
use std::time::{Duration, Instant};

use gpufarm_model::{BoardReading, Device, DeviceKind, Safeguards, format_duration};

use crate::telemetry::{self, Carrier};

const POLL: Duration = Duration::from_millis(100);
/// A board may go on showing the load and the memory of our own last worker for a moment.
const SETTLING: Duration = Duration::from_secs(2);
const MAX_PARTITIONS: usize = 8;

/// A name in the kernel's abstract socket namespace. Unlike a lock file it is the same for every
/// user, needs no writable folder, and goes away exactly when its process does.
pub struct Lock {
    _name: UnixDatagram,
}

impl Lock {
    fn address(name: &str) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("gpufarm/{name}"))
    }

    fn take(name: &str) -> io::Result<Self> {
        UnixDatagram::bind_addr(&Self::address(name)?).map(|socket| Self { _name: socket })
    }

    fn is_held(name: &str) -> bool {
        let reach = |address| UnixDatagram::unbound()?.connect_addr(&address);
        Self::address(name).and_then(reach).is_ok()
    }
}

/// The locks, or the index of a device that stayed busy and the reason. `on_blocked` is told who
/// holds a device, once the wait is longer than our own last worker would explain.
pub fn claim(
    devices: &[Device],
    safeguards: Safeguards,
    on_blocked: impl FnOnce(String),
) -> Result<Vec<Lock>, (usize, String)> {
    let wants_idle = !safeguards.force && devices.iter().any(|d| d.kind == DeviceKind::Gpu);
    let carriers = if wants_idle { telemetry::carriers_of(devices) } else { Vec::new() };
    let ids: Vec<_> = devices.iter().map(|device| device.id.as_str()).collect();
    let wait = safeguards.busy_wait.max(if carriers.is_empty() { POLL } else { SETTLING });
    let (began, mut on_blocked) = (Instant::now(), Some(on_blocked));
    loop {
        match try_claim(&ids, &carriers) {
            Err((index, why)) if began.elapsed() >= wait => {
                let waited = format_duration(wait);
                return Err((index, format!("the device was still busy after {waited}: {why}")));
            }
            Err((_, why)) => {
                if let Some(tell) = on_blocked.take_if(|_| began.elapsed() >= SETTLING) {
                    tell(why);
                }
                sleep(POLL);
            }
            Ok(locks) => return Ok(locks),
        }
    }
}

/// All or none, so that two node-wide workers cannot each hold half of a node.
fn try_claim(ids: &[&str], carriers: &[Carrier]) -> Result<Vec<Lock>, (usize, String)> {
    let lock = |(index, id)| {
        Lock::take(&format!("device/{id}")).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => (index, "another farmctl is testing it".to_owned()),
            _ => (index, format!("its lock cannot be taken ({error})")),
        })
    };
    let mut locks = ids.iter().enumerate().map(lock).collect::<Result<Vec<_>, _>>()?;
    // With the locks held, a worker of ours can be on the board only in another partition.
    for carrier in carriers {
        if let Some(by) = carrier.board.user()
            && !partition_locks(carrier).any(|partition_lock| Lock::is_held(&partition_lock))
        {
            return Err((carrier.device, format!("{by}; --force tests it anyway")));
        }
    }
    let sit = |carrier| {
        partition_locks(carrier).find_map(|partition_lock| Lock::take(&partition_lock).ok())
    };
    locks.extend(carriers.iter().filter_map(sit));
    Ok(locks)
}

/// Each worker on a board holds one of these names, so that none takes another for a stranger.
fn partition_locks(Carrier { identity, .. }: &Carrier) -> impl Iterator<Item = String> {
    let BoardReading { pci, uuid, serial, .. } = identity;
    let board = uuid.as_deref().or(serial.as_deref()).unwrap_or_default();
    (0..MAX_PARTITIONS).map(move |partition_lock| format!("board/{pci}/{board}/{partition_lock}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::{Board, Unnamed};

    struct Fake {
        in_use: bool,
    }

    impl Board for Fake {
        fn label(&self) -> String {
            String::new()
        }

        fn identify(&self) -> Result<BoardReading, Unnamed> {
            let uuid = Some(format!("test-{}", std::process::id()));
            Ok(BoardReading { uuid, ..BoardReading::new("1:00.0".parse().unwrap()) })
        }

        fn read(&self, _: &mut BoardReading) {}

        fn user(&self) -> Option<String> {
            self.in_use.then(|| "in use".into())
        }
    }

    fn claim_partition(number: u32, in_use: bool) -> Result<Vec<Lock>, String> {
        let board = Box::new(Fake { in_use });
        let carrier = Carrier { device: 0, identity: board.identify().unwrap(), board };
        let id = format!("test-{}-p{number}", std::process::id());
        try_claim(&[&id], &[carrier]).map_err(|(_, why)| why)
    }

    #[test]
    fn a_partition_under_test_does_not_make_its_sibling_look_busy() {
        let first = claim_partition(0, false).unwrap();
        assert_eq!(claim_partition(0, true).err().unwrap(), "another farmctl is testing it");
        assert!(claim_partition(1, true).is_ok());
        drop(first);
        assert_eq!(claim_partition(1, true).err().unwrap(), "in use; --force tests it anyway");
    }
}
