//! A reliable RDMA connection. Frames are sends, and memory is copied by RDMA writes.
//!
//! A queue pair takes packets from the one partner that it was connected to. The key to its memory
//! goes over that connection alone, once the partner has shown the secret.

mod abi;
mod adapter;

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use gpufarm_model::{Endpoint, PortName, Secret};

use self::abi::Opaque;
pub use self::adapter::probe;
use self::adapter::{AdapterPort, made, refused};
use crate::{Connection, Error, Frame, Listener, NO_PARTNER, Result, silence};

/// Below every adapter's largest message.
const WORDS_PER_WRITE: usize = 1 << 17;
const WRITES_IN_FLIGHT: usize = 64;
/// The frames that can arrive before any is read. One more slot holds the frame that is being sent.
const INBOX: usize = 8;
const FRAME_WORDS: usize = size_of::<Frame>() / size_of::<u64>();
const RETRIES: u8 = 7;
/// Polls between two looks at the clock.
const SPINS: u32 = 256;
/// A frame that has not come within this time is not being timed, so its reader may sleep.
const NAP: Duration = Duration::from_millis(2);

/// Memory that the adapter reads and writes.
struct Memory {
    api: &'static abi::Api,
    words: *mut [u64],
    region: *mut abi::Region,
}

impl Memory {
    fn new(port: &AdapterPort, words: usize, access: u32) -> Result<Self> {
        let (api, words) = (port.api, Box::into_raw(vec![0; words].into_boxed_slice()));
        let (bytes, access) = (words.len() * size_of::<u64>(), access | abi::ACCESS_LOCAL_WRITE);
        // SAFETY: the memory is ours until `drop` has taken it back from the adapter.
        let region = unsafe {
            (api.reg_mr_iova2)(port.domain, words.cast(), bytes, words.addr() as u64, access)
        };
        Ok(Self { api, words, region: made("ibv_reg_mr", region)? })
    }

    fn segment(&self, words: Range<usize>) -> abi::Segment {
        assert!(words.end <= self.words.len());
        let addr = (self.words.addr() + words.start * size_of::<u64>()) as u64;
        // SAFETY: the region is alive.
        let lkey = unsafe { (*self.region).lkey };
        abi::Segment { addr, length: (words.len() * size_of::<u64>()) as u32, lkey }
    }

    fn slot(&self, slot: usize) -> abi::Segment {
        self.segment(slot * FRAME_WORDS..(slot + 1) * FRAME_WORDS)
    }

    fn frame(&self, slot: usize) -> *mut Frame {
        self.words.cast::<Frame>().wrapping_add(slot)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the memory came from a box, and is freed only once the adapter has let go of it.
        unsafe {
            if (self.api.dereg_mr)(self.region) == 0 {
                drop(Box::from_raw(self.words));
            }
        }
    }
}

pub struct QueuePair {
    port: AdapterPort,
    queues: *mut abi::Queues,
    sent: Opaque,
    received: Opaque,
    frames: Memory,
    /// With the partner's.
    memory: Option<(Memory, abi::Target)>,
    first_packet: u32,
    secret: Secret,
    timeout: Duration,
}

// SAFETY: libibverbs lets any thread use its objects.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub fn new(name: &PortName, secret: Secret, timeout: Duration) -> Result<Self> {
        let port = AdapterPort::open(name)?;
        let (api, none) = (port.api, ptr::null_mut());
        let completions = |depth: usize| {
            // SAFETY: the context is open.
            made("ibv_create_cq", unsafe {
                (api.create_cq)(port.context, depth as i32, none, none, 0)
            })
        };
        let (sent, received) = (completions(WRITES_IN_FLIGHT)?, completions(INBOX)?);
        let frames = Memory::new(&port, (INBOX + 1) * FRAME_WORDS, 0)?;
        let first_packet = u32::from_le_bytes(crate::random()?) & 0xff_ffff;
        let mut wanted = abi::NewQueues {
            send_cq: sent,
            recv_cq: received,
            cap: abi::Capacity {
                max_send_wr: WRITES_IN_FLIGHT as u32,
                max_recv_wr: INBOX as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: abi::QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        // SAFETY: the domain and the completion queues live as long as the process.
        let queues = made("ibv_create_qp", unsafe { (api.create_qp)(port.domain, &mut wanted) })?;
        let initial = abi::QueueAttributes {
            qp_state: abi::QPS_INIT,
            port_num: port.number,
            pkey_index: port.partition,
            qp_access_flags: abi::ACCESS_REMOTE_WRITE,
            ..Default::default()
        };
        let pair = Self {
            port,
            queues,
            sent,
            received,
            frames,
            memory: None,
            first_packet,
            secret,
            timeout,
        };
        pair.modify(initial, abi::QP_PKEY_INDEX | abi::QP_PORT | abi::QP_ACCESS_FLAGS)?;
        (0..INBOX).try_for_each(|slot| pair.expect(slot))?;
        Ok(pair)
    }

    fn operations(&self) -> &abi::Operations {
        // SAFETY: the context is never closed, and its table never changes.
        unsafe { &(*self.port.context).ops }
    }

    fn modify(&self, mut attributes: abi::QueueAttributes, mask: u32) -> Result {
        // SAFETY: the queue pair is alive.
        match unsafe {
            (self.port.api.modify_qp)(self.queues, &mut attributes, mask | abi::QP_STATE)
        } {
            0 => Ok(()),
            // RoCE looks for the partner's Ethernet address here.
            errno => Err(match io::Error::from_raw_os_error(errno) {
                error
                    if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable) =>
                {
                    Error::Dead(format!("it cannot connect: {error}"))
                }
                error if error.kind() == ErrorKind::NetworkUnreachable => {
                    Error::Blocked(format!("it cannot connect: {error}"))
                }
                error => refused("ibv_modify_qp", &error),
            }),
        }
    }

    fn expect(&self, slot: usize) -> Result {
        let mut segment = self.frames.slot(slot);
        let mut request = abi::ReceiveRequest {
            wr_id: slot as u64,
            sg_list: &mut segment,
            num_sge: 1,
            ..Default::default()
        };
        // SAFETY: the call copies the request, and the slot outlives the queue pair.
        posted(unsafe {
            (self.operations().post_recv)(self.queues, &mut request, &mut ptr::null_mut())
        })
    }

    fn post(&self, opcode: u32, mut segment: abi::Segment, wr: abi::Target) -> Result {
        let mut request = abi::SendRequest {
            sg_list: &mut segment,
            num_sge: 1,
            opcode,
            wr,
            ..Default::default()
        };
        // SAFETY: the call copies the request, and the segment outlives the queue pair.
        posted(unsafe {
            (self.operations().post_send)(self.queues, &mut request, &mut ptr::null_mut())
        })
    }

    /// Waits for the next request of one of the two queues, and returns its id.
    fn complete(&self, queue: Opaque, timeout: Duration) -> Result<u64> {
        let (began, mut done) = (Instant::now(), abi::Completion::default());
        loop {
            // SAFETY: the queue is alive, and the call writes one completion at most.
            let poll = |_| unsafe { (self.operations().poll_cq)(queue, 1, &mut done) };
            match (0..SPINS).map(poll).find(|&count| count != 0) {
                Some(1) if done.status == abi::WC_SUCCESS => return Ok(done.wr_id),
                Some(1) => {
                    // SAFETY: the library has a static text for every number.
                    let status =
                        unsafe { CStr::from_ptr((self.port.api.wc_status_str)(done.status)) };
                    return Err(Error::Dead(format!(
                        "its adapter says: {}",
                        status.to_string_lossy()
                    )));
                }
                Some(_) => return Err(Error::Dead("its completion queue has failed".into())),
                None if began.elapsed() >= timeout => return Err(silence()),
                None if queue == self.received && began.elapsed() >= NAP => thread::sleep(NAP),
                None => thread::yield_now(),
            }
        }
    }
}

fn posted(errno: i32) -> Result {
    let refusal = || {
        Error::Dead(format!("its adapter takes no work: {}", io::Error::from_raw_os_error(errno)))
    };
    if errno == 0 { Ok(()) } else { Err(refusal()) }
}

/// The exponent of the wait for an acknowledgement, so that the retries together last `timeout`.
fn retry_exponent(timeout: Duration) -> u8 {
    let units = timeout.as_secs_f64() / f64::from(RETRIES) / 4.096e-6;
    units.log2().ceil().clamp(14.0, 31.0) as u8
}

impl Listener for QueuePair {
    fn endpoint(&self) -> Endpoint {
        let queue_pair = gpufarm_model::QueuePair {
            lid: self.port.attributes.lid.into(),
            gid: self.port.gid,
            // SAFETY: the queue pair is alive.
            number: unsafe { (*self.queues).qp_num },
            first_packet: self.first_packet,
            mtu: self.port.attributes.active_mtu,
        };
        Endpoint { socket: None, queue_pair: Some(queue_pair), secret: self.secret }
    }

    fn connect(mut self: Box<Self>, partner: &Endpoint) -> Result<Box<dyn Connection>> {
        use abi::*;
        let other = partner.queue_pair.ok_or(NO_PARTNER)?;
        let receiving = QueueAttributes {
            qp_state: QPS_RTR,
            path_mtu: other.mtu.min(self.port.attributes.active_mtu),
            dest_qp_num: other.number,
            rq_psn: other.first_packet,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            ah_attr: self.port.address_of(other.lid, other.gid),
            ..Default::default()
        };
        let mask = QP_AV
            | QP_PATH_MTU
            | QP_DEST_QPN
            | QP_RQ_PSN
            | QP_MAX_DEST_RD_ATOMIC
            | QP_MIN_RNR_TIMER;
        self.modify(receiving, mask).map_err(|error| match error {
            // Only the host's routes can keep a port from finding its own address.
            Error::Dead(why) if other.gid == self.port.gid => Error::Blocked(why),
            error => error,
        })?;
        let sending = QueueAttributes {
            qp_state: QPS_RTS,
            sq_psn: self.first_packet,
            timeout: retry_exponent(self.timeout),
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            max_rd_atomic: 1,
            ..Default::default()
        };
        self.modify(
            sending,
            QP_SQ_PSN | QP_TIMEOUT | QP_RETRY_CNT | QP_RNR_RETRY | QP_MAX_QP_RD_ATOMIC,
        )?;
        self.send(partner.secret.0)?;
        if self.receive(self.timeout)? != self.secret.0 {
            return Err(Error::Garbled);
        }
        Ok(self)
    }
}

impl Connection for QueuePair {
    fn send(&mut self, frame: Frame) -> Result {
        // SAFETY: the slot is in bounds, and its last send has completed.
        unsafe { self.frames.frame(INBOX).write_volatile(frame) };
        self.post(abi::WR_SEND, self.frames.slot(INBOX), abi::Target::default())?;
        self.complete(self.sent, self.timeout).map(drop)
    }

    fn receive(&mut self, timeout: Duration) -> Result<Frame> {
        let slot = self.complete(self.received, timeout)? as usize % INBOX;
        // SAFETY: the slot is in bounds, and the adapter is done with it until it is posted again.
        let frame = unsafe { self.frames.frame(slot).read_volatile() };
        self.expect(slot).map(|()| frame)
    }

    fn allocate(&mut self, words: usize) -> Result {
        // Without relaxed ordering, many hosts hold an adapter far below its rate.
        let memory = Memory::new(
            &self.port,
            words,
            abi::ACCESS_REMOTE_WRITE | abi::ACCESS_RELAXED_ORDERING,
        )?;
        // SAFETY: the region is alive.
        let rkey = unsafe { (*memory.region).rkey };
        self.send((u128::from(rkey) << 64 | memory.words.addr() as u128).to_le_bytes())?;
        let theirs = u128::from_le_bytes(self.receive(self.timeout)?);
        self.memory =
            Some((memory, abi::Target { remote_addr: theirs as u64, rkey: (theirs >> 64) as u32 }));
        Ok(())
    }

    fn memory(&mut self) -> &mut [u64] {
        let Some((Memory { words, .. }, _)) = &self.memory else { return &mut [] };
        // SAFETY: the memory is ours and initialised. The partner writes only when it has been told to.
        unsafe { slice::from_raw_parts_mut(words.cast(), words.len()) }
    }

    fn write(&mut self, words: usize) -> Result {
        let Some((memory, target)) = &self.memory else { return Ok(()) };
        let starts = (0..words).step_by(WORDS_PER_WRITE);
        let last_in_flight = starts.len().min(WRITES_IN_FLIGHT);
        for (number, start) in starts.enumerate() {
            if number >= WRITES_IN_FLIGHT {
                self.complete(self.sent, self.timeout)?;
            }
            let remote_addr = target.remote_addr.wrapping_add((start * size_of::<u64>()) as u64);
            let segment = memory.segment(start..words.min(start + WORDS_PER_WRITE));
            self.post(abi::WR_RDMA_WRITE, segment, abi::Target { remote_addr, ..*target })?;
        }
        (0..last_in_flight).try_for_each(|_| self.complete(self.sent, self.timeout).map(drop))
    }

    fn accept_write(&mut self, _words: usize) -> Result {
        Ok(())
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: nothing uses it after this. Its memory is dropped afterwards.
        unsafe { (self.port.api.destroy_qp)(self.queues) };
    }
}
