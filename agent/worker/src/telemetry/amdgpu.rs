//! AMD's boards, through the files that amdgpu keeps in sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use gpufarm_model::text::counted;
use gpufarm_model::{BoardState, Gauge, LibraryAttempt, PciAddress, Reading};

use super::{Board, Source, memory_user};

pub(super) fn source(root: &Path) -> Source {
    let cards = root.join("sys/class/drm");
    // A container sees every board in sysfs, but has device files only for its own.
    let files = root.join("dev/dri");
    let is_ours = |card: &PathBuf| {
        !files.exists() || card.file_name().is_some_and(|name| files.join(name).exists())
    };
    let mut boards: Vec<_> =
        entries(&cards).filter(is_ours).filter_map(|card| AmdBoard::at(root, &card)).collect();
    // A board has several entries: its card, its render node, and those of its partitions.
    boards.sort_by_key(|board| board.pci);
    boards.dedup_by(|later, first| later.pci.same_board(first.pci));
    let answer = counted(boards.len(), "amdgpu board");
    Source {
        boards: boards.into_iter().map(|board| Box::new(board) as Box<dyn Board>).collect(),
        attempt: LibraryAttempt { library: cards.display().to_string(), answer, cure: None },
        trouble: None,
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn text(file: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The number with which a file begins, as in `16.0 GT/s PCIe`.
fn number(file: impl AsRef<Path>) -> Option<f64> {
    text(file)?.split_whitespace().next()?.parse().ok().filter(|value: &f64| value.is_finite())
}

/// The value on a line such as `ue: 3` or `DRIVER=amdgpu`.
fn entry<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// From the rate of a lane in GT/s.
fn pcie_generation(rate: f64) -> Option<f64> {
    [2.5, 5.0, 8.0, 16.0, 32.0, 64.0]
        .iter()
        .position(|&known| known == rate)
        .map(|i| i as f64 + 1.0)
}

struct AmdBoard {
    folder: PathBuf,
    pci: PciAddress,
    driver: Option<String>,
}

impl AmdBoard {
    fn at(root: &Path, card: &Path) -> Option<Self> {
        let folder = card.join("device").canonicalize().ok()?;
        let uevent =
            text(folder.join("uevent")).filter(|text| entry(text, "DRIVER=") == Some("amdgpu"))?;
        // The kernel's own amdgpu has no version but the kernel's.
        let driver = ["sys/module/amdgpu/version", "proc/sys/kernel/osrelease"];
        let driver = driver.into_iter().find_map(|file| text(root.join(file)));
        Some(Self { pci: entry(&uevent, "PCI_SLOT_NAME=")?.parse().ok()?, folder, driver })
    }

    fn text(&self, file: &str) -> Option<String> {
        text(self.folder.join(file))
    }

    fn number(&self, file: &str) -> Option<f64> {
        number(self.folder.join(file))
    }

    fn climate(&self) -> Vec<(Gauge, Option<f64>)> {
        let Some(hwmon) = entries(&self.folder.join("hwmon")).next() else { return Vec::new() };
        let scaled = |file: &str, per_unit: f64| Some(number(hwmon.join(file))? / per_unit);
        let sensor = |label| {
            (1..=3).find(|n| text(hwmon.join(format!("temp{n}_label"))).as_deref() == Some(label))
        };
        let degrees = |sensor: Option<u32>, what| scaled(&format!("temp{}_{what}", sensor?), 1e3);
        let core = sensor("junction").or_else(|| sensor("edge"));
        let (now, critical) = (degrees(core, "input"), degrees(core, "crit").filter(|&c| c > 0.0));
        vec![
            (Gauge::Temperature, now),
            (Gauge::SlowdownTemperature, critical),
            (
                Gauge::ThermalSlowdown,
                now.zip(critical).map(|(now, critical)| f64::from(now >= critical)),
            ),
            (Gauge::MemoryTemperature, degrees(sensor("mem"), "input")),
            (Gauge::Power, scaled("power1_input", 1e6).or_else(|| scaled("power1_average", 1e6))),
            (Gauge::PowerLimit, scaled("power1_cap", 1e6)),
            (Gauge::Clock, scaled("freq1_input", 1e6)),
            (Gauge::MemoryClock, scaled("freq2_input", 1e6)),
        ]
    }

    /// One kind of error, summed over the blocks that `wanted` picks. A block that cannot be read
    /// makes the sum unknown, since a sum that dipped would later seem to rise.
    fn errors(&self, kind: &str, wanted: impl Fn(&str) -> bool) -> Option<f64> {
        let is_wanted = |file: &PathBuf| {
            let name = file.file_name().and_then(|name| name.to_str());
            name.and_then(|name| name.strip_suffix("_err_count")).is_some_and(&wanted)
        };
        let files = entries(&self.folder.join("ras")).filter(is_wanted);
        files
            .map(|file| entry(&text(file)?, kind)?.parse::<u64>().ok().map(|count| count as f64))
            .reduce(|a, b| Some(a? + b?))?
    }

    fn memory(&self) -> Vec<(Gauge, Option<f64>)> {
        let on_chip = |block: &str| !block.starts_with("xgmi") && !block.starts_with("pcie");
        let pages = fs::read_to_string(self.folder.join("ras/gpu_vram_bad_pages")).ok();
        let flagged =
            |flag| Some(f64::from(pages.as_ref()?.lines().any(|line| line.trim().ends_with(flag))));
        let features = self.text("ras/features");
        let mask = features.as_ref().and_then(|text| entry(text, "feature mask: 0x"));
        let mask = mask.and_then(|hex| u64::from_str_radix(hex, 16).ok());
        vec![
            // The lowest bit is the memory controller's.
            (Gauge::EccOff, mask.map(|mask| f64::from(mask & 1 == 0))),
            (Gauge::CorrectedErrors, self.errors("ce:", on_chip)),
            (Gauge::UncorrectedErrors, self.errors("ue:", on_chip)),
            (
                Gauge::RetiredMemory,
                pages.as_ref().map(|pages| pages.matches(" : 0x").count() as f64),
            ),
            (Gauge::RemapPending, flagged(": P")),
            (Gauge::RemapFailed, flagged(": F")),
        ]
    }

    fn links(&self) -> Vec<(Gauge, Option<f64>)> {
        // These boards carry a PCIe switch, so the link that matters is some way up.
        let narrowest = |file: &str| {
            let path = self.folder.ancestors().map_while(|bridge| number(bridge.join(file)));
            path.filter(|&value| value > 0.0).reduce(f64::min)
        };
        let to_each_peer = self.text("xgmi_num_links");
        let links = to_each_peer.and_then(|counts| {
            counts
                .split_whitespace()
                .map(|hex| u8::from_str_radix(hex, 16).ok().map(f64::from))
                .sum()
        });
        let xgmi = |kind| self.errors(kind, |block| block.starts_with("xgmi"));
        vec![
            (Gauge::PcieGeneration, narrowest("current_link_speed").and_then(pcie_generation)),
            (Gauge::PcieBestGeneration, narrowest("max_link_speed").and_then(pcie_generation)),
            (Gauge::PcieWidth, narrowest("current_link_width")),
            (Gauge::PcieBestWidth, narrowest("max_link_width")),
            (Gauge::PcieReplays, self.number("pcie_replay_count")),
            (Gauge::LinksUp, links),
            (Gauge::LinkErrors, xgmi("ce:").zip(xgmi("ue:")).map(|(ce, ue)| ce + ue)),
        ]
    }
}

impl Board for AmdBoard {
    fn identify(&self) -> Result<Reading, String> {
        Ok(Reading {
            uuid: self.text("unique_id").map(|id| format!("GPU-{:0>16}", id.to_lowercase())),
            model: self.text("product_name"),
            serial: self.text("serial_number"),
            vbios: self.text("vbios_version"),
            driver: self.driver.clone(),
            ..Reading::new(self.pci)
        })
    }

    fn read(&self, reading: &mut Reading) {
        if !self.folder.exists() {
            reading.state = BoardState::Lost;
        }
        let gauges = [self.climate(), self.memory(), self.links()].concat();
        reading
            .gauges
            .extend(gauges.into_iter().filter_map(|(gauge, value)| Some((gauge, value?))));
    }

    fn user(&self) -> Option<String> {
        let bytes = |file| self.number(file).map(|bytes| bytes as u64);
        let memory = bytes("mem_info_vram_used").zip(bytes("mem_info_vram_total"));
        let load = self.number("gpu_busy_percent").filter(|&percent| percent >= 50.0);
        let load = load.map(|percent| format!("another process keeps it {percent}% busy"));
        memory.and_then(|(used, total)| memory_user(used, total)).or(load)
    }
}

#[cfg(test)]
mod tests {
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
        let mut boards = source(root.path()).boards;
        assert_eq!(boards.len(), 1);
        (root, boards.remove(0))
    }

    fn gauges(files: &[(&str, &str)]) -> String {
        let (_root, board) = tree(files);
        let mut reading = board.identify().unwrap();
        board.read(&mut reading);
        let gauges: Vec<_> =
            reading.gauges.iter().map(|(gauge, value)| format!("{gauge}={value}")).collect();
        gauges.join(" ")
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
        let expected = "links_up=7 ecc_corrected=7 ecc_uncorrected=1 retired_memory=2 link_errors=9 \
                        ecc_off=1 remap_pending=0 remap_failed=1";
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
        assert_eq!(gauges(&files), "");
    }

    #[test]
    fn the_link_is_the_narrowest_on_the_way_to_the_host() {
        let read = gauges(&[
            ("current_link_width", "16\n"),
            ("../current_link_width", "8\n"),
            ("max_link_speed", "32.0 GT/s PCIe\n"),
            ("../max_link_speed", "16.0 GT/s PCIe\n"),
        ]);
        assert_eq!(read, "pcie_width=8 pcie_best_generation=4");
    }

    #[test]
    fn a_board_that_was_not_passed_into_the_container_is_left_out() {
        let (root, _) = tree(&[]);
        fs::create_dir_all(root.path().join("dev/dri/renderD129")).unwrap();
        assert_eq!(source(root.path()).boards.len(), 0);
        fs::create_dir_all(root.path().join("dev/dri/renderD128")).unwrap();
        assert_eq!(source(root.path()).boards.len(), 1);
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
