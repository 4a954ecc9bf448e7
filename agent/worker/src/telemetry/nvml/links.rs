//! NVLink: which links are up, their errors, and the GPU's standing in the fabric.

use gpufarm_model::Gauge;
use nvml_wrapper_sys::bindings::field_id::*;

use super::api::{Gpu, Reply, Status};
use super::put;
use crate::telemetry::sheet::{Miss, Sheet};

const MAX_LINKS: u32 = 36;
/// What a board is taken to have if it does not say.
const USUAL_LINKS: f64 = 18.0;
const ACTIVE: f64 = 1.0;
const ASLEEP: f64 = 2.0;

/// Each counter's fields for one link, by generation, and its older field for all links together.
const COUNTERS: [(Gauge, &[u32], Option<u32>); 4] = [
    (
        Gauge::LinkErrors,
        &[NVML_FI_DEV_NVLINK_ERROR_DL_CRC, NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS],
        Some(NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL),
    ),
    (
        Gauge::LinkReplays,
        &[NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY],
        Some(NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL),
    ),
    (
        Gauge::LinkRecoveries,
        &[
            NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS,
            NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
        ],
        Some(NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL),
    ),
    (Gauge::LinkFailedRecoveries, &[NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS], None),
];

pub(super) fn read(gpu: &Gpu, sheet: &mut Sheet<'_>) {
    let up = links_up(gpu);
    put(sheet, Gauge::LinksUp, up.as_ref().map(|up| up.len() as f64).map_err(|&status| status));
    let up = up.unwrap_or_default();
    for (gauge, per_link, total) in COUNTERS.into_iter().filter(|_| !up.is_empty()) {
        let sums = per_link.iter().map(|&id| gpu.field_of_links(id, &up).into_iter().sum());
        put(sheet, gauge, first_answer(sums.chain(total.into_iter().map(|id| gpu.field(id)))));
    }
    let in_fabric = fabric(gpu, sheet);
    let to_switch = || gpu.field(NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT).is_ok_and(|n| n > 0.0);
    sheet.note(Gauge::OnNvSwitch, Some(in_fabric || to_switch()));
}

fn exists<T>(reply: &Reply<T>) -> bool {
    !matches!(reply, Err(status) if Miss::from(*status) == Miss::Unsupported)
}

/// The first value, or else the first error that is more than a lack of support.
fn first_answer(replies: impl Iterator<Item = Reply<f64>>) -> Reply<f64> {
    let mut error = Err(Status::NOT_SUPPORTED);
    for reply in replies {
        match reply {
            Ok(_) => return reply,
            Err(_) if !exists(&error) => error = reply,
            Err(_) => {}
        }
    }
    error
}

/// A link that cannot be read makes them all unknown, since it would pass for one that is down.
fn links_up(gpu: &Gpu) -> Reply<Vec<u32>> {
    let count = gpu.field(NVML_FI_DEV_NVLINK_LINK_COUNT).unwrap_or(USUAL_LINKS);
    let links = Vec::from_iter(0..MAX_LINKS);
    let fields = gpu.field_of_links(NVML_FI_DEV_NVLINK_GET_STATE, &links);
    let mut up = None::<Vec<u32>>;
    for (link, field) in links.into_iter().zip(fields) {
        // Only the field can tell a link that sleeps from one that is down.
        let state = field.or_else(|_| gpu.link_state(link).map(f64::from));
        if state.is_ok() || (exists(&state) && f64::from(link) < count) {
            let is_up = [ACTIVE, ASLEEP].contains(&state?);
            up.get_or_insert_default().extend(is_up.then_some(link));
        }
    }
    up.ok_or(Status::NOT_SUPPORTED)
}

/// Returns whether the GPU has a fabric to register with.
fn fabric(gpu: &Gpu, sheet: &mut Sheet<'_>) -> bool {
    const NOT_SUPPORTED: u32 = 0;
    const COMPLETED: u32 = 3;
    let older = |status| {
        gpu.fabric_without_health().map(|[a, b, c, d]| [a, b, 0, c, d]).map_err(|_| status)
    };
    let (state, outcome, health, cluster, clique) = match gpu.fabric().or_else(older) {
        Ok([state, status, health, cluster, clique]) => {
            (state, Status::check(status), health, cluster, clique)
        }
        Err(status) => {
            put(sheet, Gauge::FabricFailed, Err::<f64, _>(status));
            return false;
        }
    };
    if state == NOT_SUPPORTED || (state == COMPLETED && outcome == Err(Status::NOT_SUPPORTED)) {
        return false;
    }
    // A fabric that ends at the node's own switches is of no cluster.
    sheet.0.nvlink_domain = (cluster != 0).then(|| format!("{cluster:08x}.{clique}"));
    // In each field of the mask 0 is unsupported. Then 1 is true, or for the configuration, correct.
    let field = |shift: u32, width: u32| (health >> shift) & width;
    for (gauge, is_on) in [
        (Gauge::FabricNotReady, state != COMPLETED),
        (Gauge::FabricFailed, state == COMPLETED && outcome.is_err()),
        (Gauge::FabricBandwidthDegraded, field(0, 0x3) == 1),
        (Gauge::FabricRecovering, field(2, 0x3) == 1 || field(6, 0x3) == 1),
        (Gauge::FabricRouteUnhealthy, field(4, 0x3) == 1),
        (Gauge::FabricMisconfigured, field(8, 0xf) > 1),
    ] {
        sheet.put(gauge, Ok(is_on));
    }
    // Links that wait for the fabric manager are not down for good.
    if state != COMPLETED {
        sheet.0.gauges.remove(&Gauge::LinksUp);
        sheet.0.unread.insert(Gauge::LinksUp, gpufarm_model::Unread::Busy);
    }
    true
}
