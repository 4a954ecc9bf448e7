//! AMD's boards, through the files that amdgpu keeps in sysfs.

pub mod kfd;
mod metrics;
mod ras;

use std::cell::Cell;

use gpufarm_model::text::counted;
use gpufarm_model::{BoardReading, BoardState, Gauge, LibraryAttempt, PciAddress, Unread};

use self::kfd::{Partition, Topology};
use self::metrics::{Metrics, Residency};
use self::ras::Counters;
use super::pcie::{self, Upstream};
use super::sheet::{Answer, Miss, Sheet};
use super::sysfs::{Errno, SysPath, entry};
use super::{Board, Source, Unnamed, memory_user};

#[derive(Clone, Copy)]
struct Model {
    counters: Counters,
    /// The nominal rate of its memory in GB/s, if a kernel can come near it.
    bandwidth: Option<f64>,
    /// Its partitions in CPX mode, which are its compute dies.
    dies: Option<u32>,
}

impl Model {
    fn of(pci_id: Option<u16>) -> Self {
        let (counters, bandwidth, dies) = match pci_id.unwrap_or(0) {
            0x738c | 0x738e => (Counters::Expected, Some(1229.0), None), // MI100
            0x7408 | 0x740c | 0x740f => (Counters::Expected, Some(1638.0), None), // One die of MI200
            0x74a0 => (Counters::OnHost, Some(5300.0), Some(6)),                  // MI300A
            0x74a1 | 0x74a9 => (Counters::Expected, Some(5300.0), Some(8)),       // MI300X
            0x74a2 | 0x74a8 => (Counters::Expected, None, Some(4)),               // MI308X
            0x74a5 => (Counters::Expected, Some(6000.0), Some(8)),                // MI325X
            0x75a0 | 0x75a3 => (Counters::Expected, Some(8000.0), Some(8)),       // MI350X, MI355X
            0x73ae | 0x7410 | 0x7461 | 0x74b5 | 0x74b6 | 0x74b9 | 0x74bc | 0x74bd | 0x75b0
            | 0x75b3 => (Counters::Virtual, None, None),
            _ => (Counters::Unknown, None, None),
        };
        Self { counters, bandwidth, dies }
    }
}

pub(super) fn source(root: &SysPath) -> Source {
    let cards = root.join("sys/class/drm");
    // A container sees every board in sysfs, but has device files only for its own.
    let files = root.join("dev/dri").list();
    let is_ours = |card: &String| files.as_ref().is_none_or(|files| files.contains(card));
    let entries = cards.list().into_iter().flatten().filter(is_ours);
    let mut entries: Vec<_> = entries.filter_map(|name| Entry::at(&cards, name)).collect();
    entries.sort_by_key(|entry| entry.pci);
    // A board has several entries: its card, its render node, and those of its partitions.
    let mut by_board = entries.chunk_by(|a, b| a.pci.same_board(b.pci)).peekable();
    let topology = by_board.peek().map(|_| Topology::read(root)).unwrap_or_default();
    let board = |entries| Box::new(AmdBoard::new(root, entries, &topology)) as Box<dyn Board>;
    let boards: Vec<_> = by_board.map(board).collect();
    let (library, answer) =
        (cards.full().display().to_string(), counted(boards.len(), "amdgpu board"));
    Source { boards, attempt: LibraryAttempt { library, answer, hint: None }, read_error: None }
}

/// A card or a render node of amdgpu's.
struct Entry {
    name: String,
    folder: SysPath,
    pci: PciAddress,
}

impl Entry {
    fn at(cards: &SysPath, name: String) -> Option<Self> {
        let folder = cards.join(&name).join("device").resolve()?;
        let uevent = folder.join("uevent").word()?;
        let slot = entry(&uevent, "PCI_SLOT_NAME=")
            .filter(|_| entry(&uevent, "DRIVER=") == Some("amdgpu"));
        Some(Self { name, folder, pci: slot?.parse().ok()? })
    }
}

struct AmdBoard {
    root: SysPath,
    folder: SysPath,
    pci: PciAddress,
    /// Its names under /dev/dri.
    nodes: Vec<String>,
    model: Model,
    upstream: Upstream,
    partitions: Vec<Partition>,
    sees_all_partitions: bool,
    last_residency: Cell<Option<Residency>>,
}

/// For a file that many chips lack, or have and refuse.
fn optional<T>(read: Result<T, Errno>) -> Answer<T> {
    read.map_err(|errno| match errno {
        Errno(libc::ENOENT | libc::EINVAL) => Miss::Unsupported,
        errno => errno.into(),
    })
}

impl AmdBoard {
    fn new(root: &SysPath, entries: &[Entry], topology: &Topology) -> Self {
        let Entry { folder, pci, .. } = &entries[0];
        let id = folder.join("device").word();
        let model =
            Model::of(id.and_then(|id| u16::from_str_radix(id.strip_prefix("0x")?, 16).ok()));
        let is_guest = model.counters == Counters::Virtual || pcie::is_guest(root);
        let partitions = topology.partitions.iter().filter(|it| it.pci.same_board(*pci));
        Self {
            root: root.clone(),
            folder: folder.clone(),
            pci: *pci,
            nodes: entries.iter().map(|entry| entry.name.clone()).collect(),
            model,
            upstream: Upstream::of(Some(folder), is_guest),
            partitions: partitions.cloned().collect(),
            sees_all_partitions: topology.is_complete,
            last_residency: Cell::new(None),
        }
    }

    fn climate(&self, sheet: &mut Sheet<'_>) {
        let folder = self.folder.join("hwmon");
        let hwmon = folder.join(folder.list().into_iter().flatten().next().unwrap_or_default());
        let sensor = |label| {
            (1..=3).find(|n| hwmon.join(format!("temp{n}_label")).word().as_deref() == Some(label))
        };
        let degrees =
            |sensor: u32, what| Ok(hwmon.join(format!("temp{sensor}_{what}")).number()? / 1e3);
        let core = sensor("junction").or_else(|| sensor("edge"));
        let now = match core.map_or(Err(Miss::MISSING), |core| degrees(core, "input")) {
            Err(_) if self.model.counters == Counters::Virtual => {
                Err(Miss::Unread(Unread::HostOnly))
            }
            now => now,
        };
        let critical =
            core.and_then(|core| degrees(core, "crit").ok()).filter(|&limit| limit > 0.0);
        sheet.put(Gauge::Temperature, now);
        sheet.note(Gauge::SlowdownTemperature, critical);
        if let Some((now, critical)) = now.ok().zip(critical) {
            sheet.put(Gauge::ThermalSlowdown, Ok(now >= critical));
        }
        if let Some(memory) = sensor("mem") {
            sheet.put(Gauge::MemoryTemperature, degrees(memory, "input"));
            sheet.note(Gauge::MemorySlowdownTemperature, degrees(memory, "crit").ok());
        }
        // The second die of an MI250 has no power data, and answers zero.
        let millionths = |file| hwmon.join(file).number().ok().map(|value| value / 1e6);
        sheet.note(
            Gauge::Power,
            millionths("power1_input").or_else(|| millionths("power1_average")),
        );
        sheet.note(Gauge::PowerLimit, millionths("power1_cap"));
        sheet.note(Gauge::DefaultPowerLimit, millionths("power1_cap_default"));
        sheet.note(Gauge::Clock, millionths("freq1_input"));
        sheet.note(Gauge::MemoryClock, millionths("freq2_input"));
    }

    fn throttling(&self, residency: Option<Residency>, sheet: &mut Sheet<'_>) {
        let earlier = self.last_residency.replace(residency);
        let Some(causes) = residency.zip(earlier).and_then(|(now, then)| now.since(then)) else {
            return;
        };
        let is_hot = causes.heat || sheet.0.shows(Gauge::ThermalSlowdown);
        sheet.put(Gauge::ThermalSlowdown, Ok(is_hot));
        sheet.put(Gauge::HardwareSlowdown, Ok(causes.prochot));
        sheet.put(Gauge::PowerCapped, Ok(causes.power));
    }

    fn links(&self, metrics: &Answer<Metrics>, sheet: &mut Sheet<'_>) {
        pcie::read_link(&self.folder, sheet);
        self.upstream.narrow(sheet);
        let metrics = metrics.as_ref().map_err(|&miss| miss);
        let replays =
            metrics.and_then(|it| it.pcie_replays.map(|n| n as f64).ok_or(Miss::Unsupported));
        let in_own_file = self.folder.join("pcie_replay_count").number();
        sheet.put(Gauge::PcieReplays, in_own_file.or(replays));

        // This table was filled when the hive was formed, and misses a link that drops later.
        let to_each_peer = self.folder.join("xgmi_num_links").word();
        let configured: Option<f64> = to_each_peer.and_then(|counts| {
            counts
                .split_whitespace()
                .map(|hex| u8::from_str_radix(hex, 16).ok().map(f64::from))
                .sum()
        });
        sheet.note(Gauge::LinksConfigured, configured);
        let up = match metrics {
            Err(Miss::Unread(why)) if configured.is_some() => Err(Miss::Unread(why)),
            _ => metrics
                .ok()
                .and_then(|it| it.links_up)
                .map(f64::from)
                .or(configured)
                .ok_or(Miss::Unsupported),
        };
        sheet.put(Gauge::LinksUp, up);
    }

    fn partitions(&self, sheet: &mut Sheet<'_>) {
        let expected = match self.folder.join("current_compute_partition").word().as_deref() {
            Some("SPX") => Some(1),
            Some("DPX") => Some(2),
            Some("TPX") => Some(3),
            Some("QPX") => Some(4),
            Some("CPX") => self.model.dies,
            _ => None,
        };
        let found = self.partitions.len() as u32;
        sheet.note(Gauge::Partitions, Some(expected.unwrap_or(found)));
        let missing =
            expected.filter(|_| self.sees_all_partitions).map(|all| all.saturating_sub(found));
        sheet.note(Gauge::PartitionsMissing, missing);
    }
}

impl Board for AmdBoard {
    fn label(&self) -> String {
        self.pci.to_string()
    }

    fn identify(&self) -> Result<BoardReading, Unnamed> {
        let word = |file| self.folder.join(file).word();
        // The kernel's own amdgpu has no version but the kernel's.
        let driver = ["sys/module/amdgpu/version", "proc/sys/kernel/osrelease"];
        let own_nodes = self.nodes.iter().map(|name| (format!("/dev/dri/{name}"), self.pci));
        let partitions = self
            .partitions
            .iter()
            .map(|it| (format!("/dev/dri/renderD{}", it.render_minor), it.pci));
        Ok(BoardReading {
            uuid: word("unique_id").map(|id| format!("GPU-{:0>16}", id.to_lowercase())),
            model: word("product_name"),
            serial: word("serial_number"),
            vbios: word("vbios_version"),
            driver: driver.into_iter().find_map(|file| self.root.join(file).word()),
            device_files: own_nodes.chain(partitions).collect(),
            ..BoardReading::new(self.pci)
        })
    }

    fn read(&self, reading: &mut BoardReading) {
        if self.folder.join("uevent").text() == Err(Miss::MISSING) {
            reading.state = BoardState::Lost;
            return;
        }
        // An idle Radeon is powered down, and refuses every reading.
        if self.folder.join("power/runtime_status").word().as_deref() == Some("suspended") {
            return;
        }
        let sheet = &mut Sheet(reading);
        let metrics =
            optional(self.folder.join("gpu_metrics").bytes()).and_then(|it| Metrics::parse(&it));
        self.climate(sheet);
        self.throttling(metrics.as_ref().ok().and_then(|it| it.residency), sheet);
        ras::read(&self.folder.join("ras"), self.model.counters, sheet);
        self.links(&metrics, sheet);
        self.partitions(sheet);
        sheet.note(Gauge::NominalBandwidth, self.model.bandwidth);
    }

    fn user(&self) -> Option<String> {
        let number = |file| self.folder.join(file).number().ok();
        let memory = number("mem_info_vram_used").zip(number("mem_info_vram_total"));
        let load = number("gpu_busy_percent").filter(|&percent| percent >= 50.0);
        let process =
            kfd::user(&self.root, &self.partitions).map(|pid| format!("process {pid} is using it"));
        process
            .or_else(|| memory.and_then(|(used, total)| memory_user(used as u64, total as u64)))
            .or(load.map(|percent| format!("another process keeps it {percent}% busy")))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    /// A tree with one board behind a bridge. Files are named from the board's folder.
    fn tree(files: &[(&str, &str)]) -> (TempDir, Box<dyn Board>) {
        let root = TempDir::new().unwrap();
        let board = root.path().join("sys/devices/0000:3a:00.0/0000:3b:00.0");
        for (file, text) in
            [("uevent", "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:3b:00.0\n")].iter().chain(files)
        {
            fs::create_dir_all(board.join(file).parent().unwrap()).unwrap();
            fs::write(board.join(file), text).unwrap();
        }
        for card in ["card0", "renderD128"] {
            let card = root.path().join("sys/class/drm").join(card);
            fs::create_dir_all(&card).unwrap();
            std::os::unix::fs::symlink(&board, card.join("device")).unwrap();
        }
        let mut boards = source(&SysPath::root(root.path())).boards;
        assert_eq!(boards.len(), 1);
        (root, boards.remove(0))
    }

    fn gauges(files: &[(&str, &str)]) -> String {
        let (_root, board) = tree(files);
        let mut reading = board.identify().unwrap();
        board.read(&mut reading);
        reading.gauges.remove(&Gauge::SlotHidden);
        reading.unread.retain(|&gauge, _| gauge != Gauge::Temperature);
        let gauges = reading.gauges.iter().map(|(gauge, value)| format!("{gauge}={value}"));
        let unread = reading.unread.iter().map(|(gauge, why)| format!("{gauge}:{why}"));
        gauges.chain(unread).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn sensors_are_picked_by_label_and_scaled() {
        let read = gauges(&[
            ("hwmon/hwmon4/temp2_label", "junction\n"),
            ("hwmon/hwmon4/temp2_input", "61000\n"),
            ("hwmon/hwmon4/temp2_crit", "100000\n"),
            ("hwmon/hwmon4/power1_average", "350000000\n"),
            ("hwmon/hwmon4/freq1_input", "1700000000\n"),
        ]);
        assert_eq!(
            read,
            "temperature_c=61 slowdown_temperature_c=100 power_w=350 clock_mhz=1700 thermal_slowdown=0"
        );
    }

    #[test]
    fn memory_errors_are_summed_and_kept_apart_from_the_links() {
        let read = gauges(&[
            ("ras/features", "feature mask: 0x3ffe\n"),
            ("ras/umc_err_count", "ue: 1\nce: 5\nde: 0\n"),
            ("ras/gfx_err_count", "ue: 0\nce: 2\n"),
            ("ras/xgmi_wafl_err_count", "ue: 0\nce: 9\n"),
            (
                "ras/gpu_vram_bad_pages",
                "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : F\n",
            ),
            ("xgmi_num_links", "00 02 01 04 \n"),
        ]);
        let expected = "links_up=7 ecc_corrected=7 ecc_uncorrected=1 ecc_deferred=0 retired_memory=2 \
                        link_errors=9 link_uncorrected=0 ecc_off=1 remap_pending=0 remap_failed=1 \
                        links_configured=7";
        assert_eq!(read, expected);
    }

    #[test]
    fn what_cannot_be_read_is_unknown_and_never_zero() {
        let files = [
            ("ras/umc_err_count", "Query currently inaccessible\n"),
            ("ras/gfx_err_count", "ue: 0\nce: 0\n"),
            ("current_link_speed", "Unknown\n"),
            ("pcie_replay_count", ""),
        ];
        assert_eq!(gauges(&files), "ecc_corrected:busy ecc_uncorrected:busy");
        let no_counters = "ecc_corrected:missing ecc_uncorrected:missing";
        assert_eq!(
            gauges(&[("ras/features", "feature mask: 0x1")]),
            format!("ecc_off=0 {no_counters}")
        );
        assert!(gauges(&[("device", "0x74a1")]).ends_with(no_counters));
        assert_eq!(gauges(&[("device", "0x744c")]), "");
    }

    #[test]
    fn the_link_is_the_narrowest_on_the_way_to_the_host() {
        let read = gauges(&[
            ("current_link_width", "16\n"),
            ("../current_link_width", "8\n"),
            ("../max_link_width", "16\n"),
            ("max_link_speed", "32.0 GT/s PCIe\n"),
            ("../max_link_speed", "16.0 GT/s PCIe\n"),
        ]);
        assert_eq!(read, "pcie_width=8 pcie_best_generation=4");
    }

    #[test]
    fn a_board_that_was_not_passed_into_the_container_is_left_out() {
        let (root, _) = tree(&[]);
        fs::create_dir_all(root.path().join("dev/dri/renderD129")).unwrap();
        assert_eq!(source(&SysPath::root(root.path())).boards.len(), 0);
        fs::create_dir_all(root.path().join("dev/dri/renderD128")).unwrap();
        assert_eq!(source(&SysPath::root(root.path())).boards.len(), 1);
    }

    #[test]
    fn a_board_is_in_use_beyond_what_its_driver_keeps() {
        let user = |used| {
            tree(&[("mem_info_vram_total", "68719476736"), ("mem_info_vram_used", used)]).1.user()
        };
        assert_eq!(user("300000000"), None);
        assert_eq!(user("8589934592").unwrap(), "another process holds 8 GiB of its memory");
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(48))]

        /// JSON, in which readings leave the worker, has no way to write any other number.
        #[test]
        fn whatever_its_files_hold_a_board_has_finite_gauges(
            text in "((ue: |ce: |feature mask: 0x)?(nan|inf|-?1e308|[0-9a-f]{1,20}|.{0,3})[ \n]){0,3}"
        ) {
            let files = [
                "hwmon/hwmon0/temp1_input",
                "hwmon/hwmon0/power1_input",
                "ras/umc_err_count",
                "ras/gfx_err_count",
                "ras/xgmi_wafl_err_count",
                "ras/features",
                "ras/gpu_vram_bad_pages",
                "current_link_speed",
                "current_link_width",
                "xgmi_num_links",
            ];
            let read = gauges(&files.map(|file| (file, text.as_str())));
            assert!(!read.contains("NaN") && !read.contains("inf"), "{read}");
        }
    }
}
