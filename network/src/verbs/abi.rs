//! The part of libibverbs' interface that is used here. A test holds it to `infiniband/verbs.h`.
//!
//! The crates that wrap this library either link it, or load it into every process as that starts.

use std::ffi::{c_char, c_int, c_void};

use libloading::Library;

/// An object that is only ever pointed at.
pub type Opaque = *mut c_void;

macro_rules! constants {
    ($($name:ident = $value:expr;)*) => {
        $(pub const $name: u32 = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    ACCESS_LOCAL_WRITE = 1;
    ACCESS_REMOTE_WRITE = 1 << 1;
    ACCESS_RELAXED_ORDERING = 1 << 20;
    LINK_LAYER_ETHERNET = 2;
    QPT_RC = 2;
    QPS_INIT = 1;
    QPS_RTR = 2;
    QPS_RTS = 3;
    WR_RDMA_WRITE = 0;
    WR_SEND = 2;
    WC_SUCCESS = 0;
    QP_STATE = 1;
    QP_ACCESS_FLAGS = 1 << 3;
    QP_PKEY_INDEX = 1 << 4;
    QP_PORT = 1 << 5;
    QP_AV = 1 << 7;
    QP_PATH_MTU = 1 << 8;
    QP_TIMEOUT = 1 << 9;
    QP_RETRY_CNT = 1 << 10;
    QP_RNR_RETRY = 1 << 11;
    QP_RQ_PSN = 1 << 12;
    QP_MAX_QP_RD_ATOMIC = 1 << 13;
    QP_MIN_RNR_TIMER = 1 << 15;
    QP_SQ_PSN = 1 << 16;
    QP_MAX_DEST_RD_ATOMIC = 1 << 17;
    QP_DEST_QPN = 1 << 20;
}

/// Declares structures. A field that starts with `_` stands for some that are not used.
macro_rules! structures {
    ($($(#[$meta:meta])* $name:ident = $in_c:ident { $($field:ident: $type:ty,)* })*) => {
        $($(#[$meta])* #[repr(C)] pub struct $name { $(pub $field: $type,)* })*

        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] = &[$((
            stringify!($in_c),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        )),*];
    };
}

structures! {
    /// The header calls these through inline functions, so the library does not export them.
    Operations = ibv_context_ops {
        _before: [usize; 11],
        poll_cq: unsafe extern "C" fn(Opaque, c_int, *mut Completion) -> c_int,
        _between: [usize; 13],
        post_send: unsafe extern "C" fn(*mut Queues, *mut SendRequest, *mut *mut SendRequest) -> c_int,
        post_recv: unsafe extern "C" fn(*mut Queues, *mut ReceiveRequest, *mut *mut ReceiveRequest) -> c_int,
        _after: [usize; 5],
    }
    Context = ibv_context {
        device: Opaque,
        ops: Operations,
    }
    #[derive(Default)]
    PortAttributes = ibv_port_attr {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        _limits: [u16; 9],
        lid: u16,
        _link: [u8; 10],
        link_layer: u8,
        _later: [u32; 8],
    }
    Region = ibv_mr {
        context: Opaque,
        pd: Opaque,
        addr: Opaque,
        length: usize,
        handle: u32,
        lkey: u32,
        rkey: u32,
    }
    Queues = ibv_qp {
        _parents: [Opaque; 6],
        handle: u32,
        qp_num: u32,
    }
    #[derive(Default)]
    Capacity = ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }
    #[derive(Default)]
    NewQueues = ibv_qp_init_attr {
        qp_context: Opaque,
        send_cq: Opaque,
        recv_cq: Opaque,
        srq: Opaque,
        cap: Capacity,
        qp_type: u32,
        sq_sig_all: c_int,
    }
    #[derive(Default)]
    Route = ibv_global_route {
        dgid: [u64; 2],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }
    #[derive(Default)]
    Address = ibv_ah_attr {
        grh: Route,
        dlid: u16,
        _path: [u8; 3],
        is_global: u8,
        port_num: u8,
    }
    #[derive(Default)]
    QueueAttributes = ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        _migration: [u32; 2],
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        cap: Capacity,
        ah_attr: Address,
        alt_ah_attr: Address,
        pkey_index: u16,
        _draining: [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alternative: [u8; 2],
        rate_limit: u32,
    }
    Segment = ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }
    #[derive(Default)]
    SendRequest = ibv_send_wr {
        wr_id: u64,
        next: Opaque,
        sg_list: *mut Segment,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: Target,
        _others: [u64; 9],
    }
    #[derive(Default)]
    ReceiveRequest = ibv_recv_wr {
        wr_id: u64,
        next: Opaque,
        sg_list: *mut Segment,
        num_sge: c_int,
    }
    #[derive(Default)]
    Completion = ibv_wc {
        wr_id: u64,
        status: u32,
        _rest: [u32; 9],
    }
}

/// Where an RDMA write goes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Target {
    pub remote_addr: u64,
    pub rkey: u32,
}

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            pub fn resolve(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: each row states the signature that the header gives.
                Ok(unsafe { Self { $($name: *library.get(concat!("ibv_", stringify!($name)))?,)* } })
            }
        }
    };
}

functions! {
    get_device_list(*mut c_int) -> *const Opaque;
    get_device_name(Opaque) -> *const c_char;
    free_device_list(*const Opaque) -> ();
    open_device(Opaque) -> *mut Context;
    query_port(*mut Context, u8, *mut PortAttributes) -> c_int;
    query_gid(*mut Context, u8, c_int, *mut [u64; 2]) -> c_int;
    alloc_pd(*mut Context) -> Opaque;
    reg_mr_iova2(Opaque, Opaque, usize, u64, u32) -> *mut Region;
    dereg_mr(*mut Region) -> c_int;
    create_cq(*mut Context, c_int, Opaque, Opaque, c_int) -> Opaque;
    create_qp(Opaque, *mut NewQueues) -> *mut Queues;
    modify_qp(*mut Queues, *mut QueueAttributes, u32) -> c_int;
    destroy_qp(*mut Queues) -> c_int;
    wc_status_str(u32) -> *const c_char;
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;
    use std::process::Command;

    use super::*;

    #[test]
    fn constants_and_layouts_are_those_of_the_header() {
        let mut claims =
            Vec::from_iter(CONSTANTS.iter().map(|(name, value)| format!("IBV_{name} == {value}")));
        for (name, size, fields) in LAYOUTS {
            // The library makes these two, and only their beginnings are read.
            if !["ibv_context", "ibv_qp"].contains(name) {
                claims.push(format!("sizeof(struct {name}) <= {size}"));
            }
            let used = fields.iter().filter(|(field, _)| !field.starts_with('_'));
            claims.extend(
                used.map(|(field, at)| format!("offsetof(struct {name}, {field}) == {at}")),
            );
        }
        let rkey = std::mem::offset_of!(SendRequest, wr.rkey);
        claims.push(format!("offsetof(struct ibv_send_wr, wr.rdma.rkey) == {rkey}"));
        let mut source = "#include <infiniband/verbs.h>\n".to_owned();
        claims
            .iter()
            .for_each(|claim| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap());
        let file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
        std::fs::write(&file, source).unwrap();
        let output = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
