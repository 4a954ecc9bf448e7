//! The lines of the kernel's log that stand against a device or a host, and what lifts them.

use gpufarm_model::{Component, Device, Happening, Health, LogLine, Remedy};

use super::{EvidenceBook, Incident, RequiredCases};
use crate::context::Context;
use crate::{NodeRecord, telemetry};

impl EvidenceBook {
    pub fn take_log_line(&mut self, node: &NodeRecord, line: &LogLine, cx: &mut Context) {
        let severities = &cx.settings.policy.severities;
        let Some(code) = telemetry::meaning(line, &node.snapshot, severities) else { return };
        let incident = Incident::of(line, code, cx.now);
        let is_notice = severities.state(code, incident.xid) == Health::Healthy;
        let board = line.pci.filter(|_| !code.is_of_node());
        let devices = Vec::from_iter(board.into_iter().flat_map(|pci| node.devices_at(pci)));
        // A GPU that a mask hides is not this agent's to report.
        let is_own = code.is_of_node() || incident.is_of_part() || node.inventory.masks.is_empty();
        if devices.is_empty() && is_own {
            let incident = Incident { slot: line.pci, ..incident.clone() };
            self.table.get_mut(&node.name, Component::Host).log_on_host(incident);
            cx.record_event(&node.name, &node.name, Happening::Logged(&line.text));
        }
        for Device { id, .. } in devices {
            self.table.get_mut(&node.name, id).log(incident.clone(), is_notice);
            cx.record_event(&node.name, id, Happening::Logged(&line.text));
        }
    }

    /// Drops what was logged against empty slots that now have a GPU.
    pub fn forget_filled_slots(&mut self, node: &NodeRecord) {
        let is_filled = |slot| {
            node.inventory.devices.iter().any(|it| it.pci.is_some_and(|pci| pci.same_board(slot)))
        };
        self.retain_incidents(node, Component::Host, |_, it| {
            it.code.is_of_node() || it.is_of_part() || !it.slot.is_some_and(is_filled)
        });
    }

    /// Drops the incidents after which the required cases have passed again, which shows that the
    /// reset or the reboot has worked.
    pub(super) fn lift_incidents(&mut self, node: &NodeRecord, device: &Device, cx: &Context) {
        let evidence = self.of(&node.name);
        if evidence.of(&device.id).incidents.is_empty() && evidence.of_host().incidents.is_empty() {
            return;
        }
        let required = RequiredCases::new(&cx.settings.policy, &self.knowledge, cx.now);
        let has_passed_since = |book: &Self, device: &Device, incident: &Incident| {
            required.lacking(device, book.of(&node.name).of(&device.id), incident.at).is_empty()
        };
        self.retain_incidents(node, (&device.id).into(), |book, incident| {
            incident.code.remedy() == Remedy::ReturnToVendor
                || !has_passed_since(book, device, incident)
        });
        // A GPU that could not be listed is not among the devices that pass, so its incident stands.
        self.retain_incidents(node, Component::Host, |book, incident| {
            // Nor do the GPUs' passes show that a DIMM or a drive has been replaced.
            let is_liftable = incident.code.is_of_node()
                || incident.code.state() == Health::Healthy
                || (incident.is_of_part() && incident.code.state() < Health::Unhealthy);
            !is_liftable || !node.present().all(|device| has_passed_since(book, device, incident))
        });
    }

    fn retain_incidents(
        &mut self,
        node: &NodeRecord,
        component: Component,
        stands: impl Fn(&Self, &Incident) -> bool,
    ) {
        let all = &self.of(&node.name).get(&component).incidents;
        let standing: Vec<_> =
            all.iter().filter(|incident| stands(self, incident)).cloned().collect();
        if standing.len() < all.len() {
            self.table.get_mut(&node.name, component).incidents = standing;
        }
    }
}
