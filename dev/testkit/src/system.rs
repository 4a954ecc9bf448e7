//! A node's /sys, /proc and /dev, in a folder that its processes take for the system's root.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::Value;

use crate::Farm;

pub struct System {
    pub(crate) root: PathBuf,
}

impl System {
    /// One with no GPU, for the node that will be called `name`. `.` is the test's own node.
    pub fn new(farm: &Farm, name: &str) -> Self {
        let system = Self { root: farm.folder().join(farm.named(name)).join("system") };
        system.write("proc/sys/kernel/random/boot_id", "first-boot");
        system.write("dev/kmsg", "6,0,0,-;Linux version 6.8");
        system
    }

    /// One that answers as the node did on which `farmctl devices --capture` wrote `capture`. Its
    /// processes need [`crate::Runtimes::with_nvml`].
    pub fn replay(farm: &Farm, name: &str, capture: &str) -> Self {
        let capture: Value = serde_json::from_str(capture).expect("a capture is JSON");
        assert_eq!(capture["format"], 1, "a format that this kit knows");
        let system = Self::new(farm, name);
        let entries = |key: &str| capture[key].as_object().expect("a table").iter();
        let text = |value: &Value| value.as_str().expect("text").to_owned();
        for (path, answer) in entries("files") {
            if let Some(target) = answer.get("link") {
                system.link(path, &text(target));
            } else if let Some(content) = answer.get("text") {
                system.write_bytes(path, text(content).as_bytes());
            } else if let Some(bytes) = answer.get("bytes") {
                let bytes: Vec<u8> = serde_json::from_value(bytes.clone()).expect("bytes");
                system.write_bytes(path, &bytes);
            }
        }
        for (path, answer) in entries("files") {
            let names = answer.get("folder").and_then(Value::as_array).into_iter().flatten();
            let unread = names.map(|name| system.root.join(path).join(text(name)));
            for entry in unread.filter(|entry| !entry.exists()) {
                fs::create_dir_all(entry).expect("make an entry that was listed and not read");
            }
        }
        let line = |(call, answer): (&String, &Value)| {
            let values = match &answer["value"] {
                Value::String(text) => text.clone(),
                Value::Null => String::new(),
                numbers => numbers.to_string().replace(['[', ']', ','], " "),
            };
            format!("{call} = {} {values}\n", answer["status"])
        };
        // A node without the library gets one that finds no driver.
        let no_driver = "- nvmlInit_v2 = 9\n".to_owned();
        system
            .write("nvml-answers", &entries("nvml").map(line).fold(no_driver, |all, it| all + &it));
        capture["kernel_log"]
            .as_array()
            .expect("lines")
            .iter()
            .for_each(|it| system.log(&text(it)));
        system
    }

    /// The slot of the HIP stand-in's board of this number.
    pub fn slot(board: usize) -> String {
        format!("fffe:{:02x}:00.0", board + 1)
    }

    /// Appends a line to the kernel's log.
    pub fn log(&self, line: &str) {
        let path = self.root.join("dev/kmsg");
        let number = fs::read_to_string(&path).expect("read the log").lines().count();
        let mut log = fs::File::options().append(true).open(path).expect("open the log");
        log.write_all(format!("3,{number},0,-;{line}\n").as_bytes()).expect("append to the log");
    }

    pub fn write(&self, file: &str, text: &str) {
        self.write_bytes(file, format!("{text}\n").as_bytes());
    }

    pub(crate) fn write_bytes(&self, file: &str, bytes: &[u8]) {
        let (path, draft) = (self.root.join(file), self.root.join("draft"));
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("create the folder");
        fs::write(&draft, bytes).expect("write the file");
        fs::rename(draft, path).expect("move the file into place");
    }

    pub(crate) fn link(&self, link: &str, folder: &str) {
        let (link, folder) = (self.root.join(link), self.root.join(folder));
        fs::create_dir_all(&folder).expect("create the folder");
        fs::create_dir_all(link.parent().expect("a link has a folder")).expect("create the folder");
        symlink(folder, link).expect("make the link");
    }

    /// Puts a board under a root port of 16 lanes, or else straight on the root bus, as a guest
    /// sees it. Returns the board's folder.
    pub(crate) fn plug(&self, board: usize, port_speed: Option<&str>) -> String {
        let mut parent = "sys/devices/pcifffe:00".to_owned();
        if let Some(speed) = port_speed {
            parent += &format!("/fffe:00:{:02x}.0", board + 1);
            self.set_link(&parent, speed);
        }
        let folder = format!("{parent}/{}", Self::slot(board));
        self.link(&format!("sys/bus/pci/devices/{}", Self::slot(board)), &folder);
        folder
    }

    pub(crate) fn set_link(&self, folder: &str, speed: &str) {
        for bound in ["current", "max"] {
            self.write(&format!("{folder}/{bound}_link_width"), "16");
            self.write(&format!("{folder}/{bound}_link_speed"), &format!("{speed} GT/s PCIe"));
        }
    }

    /// Writes one of the files of the port above a board.
    pub fn set_port(&self, board: usize, file: &str, text: &str) {
        self.write(&format!("sys/devices/pcifffe:00/fffe:00:{:02x}.0/{file}", board + 1), text);
    }
}
