//! The library, and one port of an adapter.

use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::sync::LazyLock;
use std::{fs, io, slice};

use gpufarm_model::{LibraryAttempt, PortName};
use libloading::Library;

use super::abi::{self, Api, Opaque};
use crate::{Error, Result};

const LIBRARY: &str = "libibverbs.so.1";
const INSTALL: &str =
    "install rdma-core's libibverbs and its providers (Debian: ibverbs-providers)";

static API: LazyLock<Result<Api, String>> = LazyLock::new(|| {
    // SAFETY: loading runs the library's initialisers, which we must trust as we do its functions.
    let library = unsafe { Library::new(LIBRARY) };
    let api = library.and_then(|library| Api::resolve(Box::leak(Box::new(library))));
    api.map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())
});

/// Whether libibverbs loads.
pub fn probe() -> LibraryAttempt {
    let (answer, hint) = match &*API {
        Ok(_) => ("loaded".into(), None),
        Err(why) => (why.clone(), Some(format!("to test RDMA ports, {INSTALL}"))),
    };
    LibraryAttempt { library: LIBRARY.into(), answer, hint }
}

/// The object that a call has made.
pub fn made<T>(call: &str, object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(refused(call, &io::Error::last_os_error())) } else { Ok(object) }
}

pub fn refused(call: &str, error: &io::Error) -> Error {
    let is_limit = error.kind() == io::ErrorKind::OutOfMemory;
    let hint = if is_limit { "; raise the agent's limit on locked memory" } else { "" };
    Error::Setup(format!("{call} gave {error}{hint}"))
}

/// It stays open until the process ends.
pub struct AdapterPort {
    pub api: &'static Api,
    pub context: *mut abi::Context,
    pub domain: Opaque,
    pub number: u8,
    pub attributes: abi::PortAttributes,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
    /// The index of the partition key to use.
    pub partition: u16,
}

impl AdapterPort {
    pub fn open(name: &PortName) -> Result<Self> {
        let api =
            API.as_ref().map_err(|_| Error::Setup(format!("{LIBRARY} is missing: {INSTALL}")))?;
        let (context, number) = (open_device(api, name.adapter())?, name.number());
        let mut attributes = abi::PortAttributes::default();
        // SAFETY: the context is open, and the structure is larger than any version writes.
        if unsafe { (api.query_port)(context, number, &mut attributes) } != 0 {
            return Err(refused("ibv_query_port", &io::Error::last_os_error()));
        }
        let gid_at = |index: u8| {
            let mut gid = [0; 2];
            // SAFETY: the context is open, and the call writes sixteen bytes.
            let status = unsafe { (api.query_gid)(context, number, index.into(), &mut gid) };
            let gid = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(gid));
            (status == 0 && !gid.is_unspecified()).then_some((index, gid))
        };
        let (gid_index, gid) = if u32::from(attributes.link_layer) == abi::LINK_LAYER_ETHERNET {
            let gids = (0..=u8::MAX).take(attributes.gid_tbl_len as usize).filter_map(gid_at);
            gids.min_by_key(|&(index, gid)| roce_rank(gid, is_roce_v2(name, index)))
        } else {
            gid_at(0)
        }
        .ok_or_else(|| Error::Setup("it has no GID: give its interface an IP address".into()))?;
        // SAFETY: the context is open.
        let domain = made("ibv_alloc_pd", unsafe { (api.alloc_pd)(context) })?;
        Ok(Self {
            api,
            context,
            domain,
            number,
            attributes,
            gid_index,
            gid,
            partition: partition(name),
        })
    }

    /// InfiniBand reaches the ports of its own subnet by their LID alone, with no IP address.
    pub fn address_of(&self, lid: u32, gid: Ipv6Addr) -> abi::Address {
        let is_near = lid != 0 && gid.segments()[..4] == self.gid.segments()[..4];
        let grh = abi::Route {
            dgid: bytemuck::cast(gid.octets()),
            sgid_index: self.gid_index,
            hop_limit: 64,
            ..Default::default()
        };
        let (dlid, is_global, port_num) = (lid as u16, (!is_near).into(), self.number);
        abi::Address { grh, dlid, is_global, port_num, ..Default::default() }
    }
}

fn open_device(api: &Api, adapter: &str) -> Result<*mut abi::Context> {
    let mut count = 0;
    // SAFETY: the list has `count` devices, each with a name, until it is freed. A device that has
    // been opened outlives it.
    unsafe {
        let list = made("ibv_get_device_list", (api.get_device_list)(&mut count).cast_mut())?;
        let is_it = |it: &&Opaque| {
            CStr::from_ptr((api.get_device_name)(**it)).to_bytes() == adapter.as_bytes()
        };
        let context = match slice::from_raw_parts(list, count as usize).iter().find(is_it) {
            Some(&device) => made("ibv_open_device", (api.open_device)(device)),
            None => Err(Error::Setup(format!(
                "libibverbs does not list it: let the agent open /dev/infiniband, or {INSTALL}"
            ))),
        };
        (api.free_device_list)(list);
        context
    }
}

/// The partition that NCCL is told to use, or else the first of which the port is a full member. On a
/// shared fabric the first is often a limited membership, and two of those cannot talk.
fn partition(port: &PortName) -> u16 {
    const FULL_MEMBER: u16 = 0x8000;
    let (adapter, number) = (port.adapter(), port.number());
    let keys = (0..=u16::MAX).map_while(|index| {
        let file = format!("/sys/class/infiniband/{adapter}/ports/{number}/pkeys/{index}");
        let text = fs::read_to_string(file).ok()?;
        Some((index, u16::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()?))
    });
    let full = || keys.filter(|&(_, key)| key > FULL_MEMBER).map(|(index, _)| index).next();
    std::env::var("NCCL_IB_PKEY")
        .ok()
        .and_then(|index| index.parse().ok())
        .or_else(full)
        .unwrap_or(0)
}

fn is_roce_v2(port: &PortName, index: u8) -> bool {
    let (adapter, number) = (port.adapter(), port.number());
    let file = format!("/sys/class/infiniband/{adapter}/ports/{number}/gid_attrs/types/{index}");
    fs::read_to_string(file).is_ok_and(|text| text.contains("v2"))
}

/// The lowest is the likeliest to be routed: RoCE v2 over IPv4, and then over IPv6.
fn roce_rank(gid: Ipv6Addr, is_v2: bool) -> impl Ord {
    let ipv4 = gid.to_ipv4_mapped();
    (
        !is_v2,
        gid.is_unicast_link_local() || ipv4.is_some_and(|it| it.is_link_local()),
        ipv4.is_none(),
    )
}
