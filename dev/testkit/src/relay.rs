//! A TCP relay on loopback, whose link a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    is_up: bool,
    /// A connection carries bytes only in the epoch in which it was made.
    epoch: u64,
    sockets: Vec<TcpStream>,
}

pub struct Relay {
    address: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let address = listener.local_addr().expect("the relay's address").to_string();
        let state = Arc::new(Mutex::new(State { is_up: true, ..State::default() }));
        let (shared, target) = (state.clone(), target.to_owned());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.lock().expect("lock the relay");
                let Some(far) = state.is_up.then(|| TcpStream::connect(&target).ok()).flatten()
                else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let [from, to] =
                        [from, to].map(|socket| socket.try_clone().expect("share a socket"));
                    let (shared, epoch) = (shared.clone(), state.epoch);
                    thread::spawn(move || {
                        carry(from, to, || shared.lock().is_ok_and(|state| state.epoch == epoch))
                    });
                }
                state.sockets.extend([near, far]);
            }
        });
        Self { address, state }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Drops every byte and tells neither end, as a dead switch does.
    pub fn go_silent(&self) {
        let mut state = self.state.lock().expect("lock the relay");
        (state.is_up, state.epoch) = (false, state.epoch + 1);
    }

    /// Closes every connection, and refuses new ones.
    pub fn cut(&self) {
        self.go_silent();
        let mut state = self.state.lock().expect("lock the relay");
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    /// Lets new connections through. Those that went silent stay so.
    pub fn mend(&self) {
        self.state.lock().expect("lock the relay").is_up = true;
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, is_live: impl Fn() -> bool) {
    let mut bytes = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut bytes) {
        if is_live() && to.write_all(&bytes[..length]).is_err() {
            break;
        }
    }
    if is_live() {
        to.shutdown(Shutdown::Both).ok();
    }
}
