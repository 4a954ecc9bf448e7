//! Lists one back end's devices, and gives each a stable id.

use gpufarm_kernels::{self as kernels, DeviceInfo};
use gpufarm_model::{
    Backend, BackendAccess, Device, DeviceId, DeviceKind, LibraryAttempt, NodeName, PciAddress,
    Runtime, RuntimeState,
};
use gpufarm_pipe::Enumeration;

pub fn kernels_backend(backend: Backend) -> kernels::Backend {
    match backend {
        Backend::Hip => kernels::Backend::Hip,
        Backend::OpenCl => kernels::Backend::OpenCl,
    }
}

/// The devices are in the back end's own order.
pub fn enumerate(node: &NodeName, backend: Backend) -> Enumeration {
    let mut found = kernels::enumerate(kernels_backend(backend));
    if backend == Backend::OpenCl {
        let of_amd = found.devices.iter_mut().filter(|it| it.target.vendor == kernels::Vendor::Amd);
        let mut addresses: Vec<_> = of_amd.map(|it| &mut it.pci_address).collect();
        if !addresses.is_empty() {
            restore_domains(&mut addresses, &crate::telemetry::amd_addresses());
        }
    }
    let state = match found.failed.filter(|_| found.devices.is_empty()) {
        Some(culprit) => {
            // Reports quote a broken runtime's first attempt.
            found.probes[..=culprit].rotate_right(1);
            RuntimeState::Broken
        }
        None if found.answered => RuntimeState::Answered,
        None => RuntimeState::Absent,
    };
    let attempt = |probe: kernels::Probe| LibraryAttempt {
        library: probe.library,
        answer: probe.answer,
        hint: probe.hint,
    };
    let runtime =
        Runtime { backend, state, attempts: found.probes.into_iter().map(attempt).collect() };
    let describe = |(index, info): (usize, &DeviceInfo)| {
        let twins_before = found.devices[..index].iter().filter(|d| d.model == info.model).count();
        device(node, backend, info, twins_before)
    };
    let mut devices: Vec<_> = found.devices.iter().enumerate().map(describe).collect();
    tell_partitions_apart(&mut devices, backend);
    Enumeration { runtime, devices }
}

/// ROCm's OpenCL puts every device in PCI domain 0. It lists them in KFD's order, so each address
/// stands for the next one in `known` that has its bus, device and function.
fn restore_domains(addresses: &mut [&mut Option<String>], known: &[PciAddress]) {
    let mut unclaimed = known.to_vec();
    for text in addresses {
        let address = text.as_ref().and_then(|text| text.parse::<PciAddress>().ok());
        let stands_for = |known: &PciAddress| Some(PciAddress { domain: 0, ..*known }) == address;
        let place = unclaimed.iter().position(stands_for).map(|place| unclaimed.remove(place));
        // A second platform lists the same devices again.
        if let Some(full) = place.or_else(|| known.iter().copied().find(stands_for)) {
            **text = Some(full.to_string());
        }
    }
}

/// The partitions of an AMD board may all give its UUID, and then only one of them would be tested.
fn tell_partitions_apart(devices: &mut [Device], backend: Backend) {
    for index in (0..devices.len()).rev() {
        let (earlier, [device, ..]) = devices.split_at_mut(index) else { continue };
        let mut twins = earlier.iter().filter(|other| other.id == device.id);
        let number = twins.clone().count();
        // Two OpenCL platforms may list one and the same GPU.
        let is_repeat = backend == Backend::OpenCl && twins.any(|twin| twin.pci == device.pci);
        if number > 0
            && !is_repeat
            && let Ok(id) = format!("{}-p{number}", device.id).parse()
        {
            device.id = id;
        }
    }
}

fn device(node: &NodeName, backend: Backend, info: &DeviceInfo, twins_before: usize) -> Device {
    let kind = match info.target.kind {
        kernels::DeviceKind::Gpu => DeviceKind::Gpu,
        kernels::DeviceKind::Cpu => DeviceKind::Cpu,
    };
    // A CPU runtime's UUID names the model, and is the same on every node.
    let uuid = info.uuid.as_ref().filter(|_| kind == DeviceKind::Gpu);
    let id = uuid.and_then(|uuid| uuid.parse().ok()).unwrap_or_else(|| {
        let place = info.pci_address.clone();
        let place = place.unwrap_or_else(|| format!("{backend} {} {twins_before}", info.model));
        DeviceId::derived(kind, blake3::hash(format!("{node} {place}").as_bytes()).as_bytes())
    });
    let runtime = match info.compiler.as_str() {
        "" => info.runtime.clone(),
        compiler => format!("{}, {compiler}", info.runtime),
    };
    Device {
        id,
        kind,
        model: info.model.clone(),
        pci: info.pci_address.as_ref().and_then(|address| address.parse().ok()),
        serial: None,
        vbios: None,
        driver: info.driver.clone(),
        memory_bytes: info.memory_bytes,
        compute_units: info.compute_units,
        access: info
            .unusable
            .is_none()
            .then_some(BackendAccess { backend, runtime })
            .into_iter()
            .collect(),
        unusable_reason: info.unusable.as_ref().map(ToString::to_string),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(backend: Backend, slots: &[&str]) -> Vec<String> {
        let in_slot = |slot: &&str| Device {
            id: "GPU-ab".parse().unwrap(),
            kind: DeviceKind::Gpu,
            model: String::new(),
            pci: slot.parse().ok(),
            serial: None,
            vbios: None,
            driver: String::new(),
            memory_bytes: 0,
            compute_units: 0,
            access: Vec::new(),
            unusable_reason: None,
        };
        let mut devices: Vec<_> = slots.iter().map(in_slot).collect();
        tell_partitions_apart(&mut devices, backend);
        devices.iter().map(|device| device.id.to_string()).collect()
    }

    #[test]
    fn opencl_devices_get_their_pci_domains_back() {
        for known in [
            &["0000:02:00.0", "0001:02:00.0", "0002:02:00.0", "0003:02:00.0"][..],
            &["0000:0a:00.0", "0000:0a:00.1", "0001:0b:00.0", "0001:0b:00.1"],
        ] {
            let mut listed: Vec<_> =
                known.iter().map(|it| Some(format!("0000{}", &it[4..]))).collect();
            let addresses: Vec<_> = known.iter().map(|it| it.parse().unwrap()).collect();
            restore_domains(&mut Vec::from_iter(&mut listed), &addresses);
            assert_eq!(listed.into_iter().flatten().collect::<Vec<_>>(), known);
        }
    }

    #[test]
    fn partitions_that_share_a_uuid_get_ids_of_their_own() {
        let apart = ["GPU-ab", "GPU-ab-p1", "GPU-ab-p2"];
        assert_eq!(ids(Backend::Hip, &["1:00.0"; 3]), apart);
        assert_eq!(ids(Backend::OpenCl, &["1:00.0", "1:00.1", "1:00.2"]), apart);
        assert_eq!(ids(Backend::OpenCl, &["1:00.0"; 2]), ["GPU-ab"; 2]);
    }
}
