//! Leaves the devices at once when `farmctl vacate` asks, whatever the agent is doing.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;
use std::{io, thread};

use gpufarm_model::Device;
use gpufarm_pipe::{VACATE_SOCKET, VACATED};

const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub fn listen(devices: &[Device]) -> io::Result<()> {
    for device in devices {
        let name = format!("{VACATE_SOCKET}{}/{}", device.id, std::process::id());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        let own = rustix::process::geteuid().as_raw();
        thread::Builder::new().name("vacate".into()).spawn(move || {
            // A caller that only connects is finding out whose test this is.
            let asks = |mut caller: UnixStream| {
                user_of(&caller).is_some_and(|id| id == 0 || id == own)
                    && caller.set_read_timeout(Some(READ_TIMEOUT)).is_ok()
                    && caller.read_exact(&mut [0]).is_ok()
            };
            if listener.incoming().flatten().any(asks) {
                crate::process_tree::abandon();
                crate::exit(VACATED);
            }
        })?;
    }
    Ok(())
}

#[allow(unsafe_code)]
fn user_of(stream: &UnixStream) -> Option<libc::uid_t> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut size) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `place`, which is that large.
    let answer = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size)
    };
    (answer == 0).then_some(peer.uid)
}
