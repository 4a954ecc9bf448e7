//! A simulated agent. [`FakeNode`] speaks the agent's protocol with no I/O and no clock, and
//! [`serve`] connects one to a real coordinator. What its cases find is up to the caller.

mod connection;
mod node;
mod serve;
mod server;

use gpufarm_model::{
    Backend, BackendAccess, Device, DeviceId, DeviceKind, DeviceList, Runtime, RuntimeState,
};

pub use self::connection::Connection;
pub use self::node::{FakeNode, Step, StepKind};
pub use self::serve::{News, Script, serve};
pub use self::server::{host, port};

/// A GPU that HIP lists.
pub fn gpu(id: DeviceId) -> Device {
    Device {
        id,
        kind: DeviceKind::Gpu,
        model: "G1".into(),
        pci: None,
        serial: None,
        vbios: None,
        driver: "1.0".into(),
        memory_bytes: 1 << 30,
        compute_units: 1,
        access: vec![BackendAccess { backend: Backend::Hip, runtime: "simulated".into() }],
        unusable_reason: None,
    }
}

/// The devices, as a HIP runtime that works lists them.
pub fn device_list(devices: Vec<Device>) -> DeviceList {
    let runtime =
        Runtime { backend: Backend::Hip, state: RuntimeState::Answered, attempts: vec![] };
    DeviceList { devices, runtimes: vec![runtime], ..DeviceList::default() }
}
