//! A farm of real processes on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Ended, Environment, Faults, Process, Runtimes, Signal, eventually};

struct Node {
    runtimes: Runtimes,
    flags: String,
    faults: Faults,
    agent: Option<Process>,
}

/// In every line of flags, `@` stands for the start that this farm's node names share. Devices are
/// locked host-wide by ids that derive from those names, so tests must not have any in common.
pub struct Farm {
    nodes: BTreeMap<String, Node>,
    coordinator: Option<Process>,
    coordinator_flags: String,
    address: String,
    farmctl: PathBuf,
    environment: Environment,
    prefix: String,
    root: TempDir,
}

impl Farm {
    /// A farm with no process yet.
    pub fn idle(farmctl: impl Into<PathBuf>) -> Self {
        let root = TempDir::with_prefix("gpufarm-farm-").expect("create the farm's folder");
        // A port that is given up for a restart is safe from others on an address of the farm's own.
        let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
        Self {
            nodes: BTreeMap::new(),
            coordinator: None,
            coordinator_flags: String::new(),
            address: format!("127.{a}.{b}.{c}:0"),
            farmctl: farmctl.into(),
            environment: Environment::new(),
            prefix: std::iter::repeat_with(fastrand::lowercase).take(8).collect(),
            root,
        }
    }

    /// A farm with a coordinator that has these further flags.
    pub fn start(farmctl: impl Into<PathBuf>, flags: &str) -> Self {
        let mut farm = Self { coordinator_flags: flags.into(), ..Self::idle(farmctl) };
        farm.start_coordinator();
        farm
    }

    /// `text` with the farm's own names in it. `@@` is a plain `@`.
    pub fn named(&self, text: &str) -> String {
        text.split("@@").map(|part| part.replace('@', &self.prefix)).collect::<Vec<_>>().join("@")
    }

    /// The coordinator listens here when it is started, in place of the farm's loopback address.
    pub fn set_address(&mut self, address: &str) {
        self.address = address.into();
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The folder in which every command runs.
    pub fn folder(&self) -> &Path {
        self.root.path()
    }

    /// The processes that start from now on run this binary.
    pub fn install(&mut self, farmctl: impl Into<PathBuf>) {
        self.farmctl = farmctl.into();
    }

    /// The processes that start from now on have these further variables.
    pub fn set_environment(&mut self, environment: Environment) {
        self.environment = environment;
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.folder().join(self.named(file));
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("create the folder");
        // Whole or not at all, since an agent may be reading.
        fs::write(self.folder().join("draft"), self.named(text)).expect("write the file");
        fs::rename(self.folder().join("draft"), path).expect("move the file into place");
    }

    /// `farmctl` with these words, and with no config, data or telemetry but the farm's.
    pub fn command(&self, runtimes: &Runtimes, words: &str) -> Command {
        let mut command = Command::new(&self.farmctl);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("FARM_"))
        {
            command.env_remove(name);
        }
        runtimes
            .apply(&mut command)
            .args(self.named(words).split_whitespace())
            .current_dir(self.folder())
            .env("FARM_COORDINATOR", &self.address)
            .env("FARM_CONFIG", "/dev/null")
            .env("FARM_SYSTEM_ROOT", self.folder().join("system"))
            .env("XDG_CONFIG_HOME", self.folder())
            .env("XDG_DATA_HOME", self.folder())
            .envs(self.environment.iter().cloned());
        command
    }

    /// Like [`Self::command`], for a user with no rights, whose home is the folder `home`. It needs root.
    pub fn command_of(&self, user: u32, runtimes: &Runtimes, words: &str) -> Command {
        let (home, copy) = (self.folder().join("home"), self.folder().join("farmctl"));
        if !home.exists() {
            fs::set_permissions(self.folder(), PermissionsExt::from_mode(0o755))
                .expect("open the folder");
            fs::create_dir(&home).expect("create the home");
            chown(&home, Some(user), Some(user)).expect("give the home away, as root");
            // Another process writes it, since a file that this one has open for writing cannot be run.
            Process::spawn(Command::new("cp").arg(&self.farmctl).arg(&copy)).wait().exits(0);
        }
        let own = self.command(runtimes, words);
        let mut command = Command::new(copy);
        for (name, value) in own.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        for name in ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "POCL_CACHE_DIR"]
        {
            command.env(name, &home);
        }
        command.args(own.get_args()).current_dir(self.folder()).uid(user).gid(user);
        command
    }

    pub fn spawn(&self, words: &str) -> Process {
        Process::spawn(&mut self.command(&Runtimes::none(), words))
    }

    /// Runs `farmctl` to its end.
    #[track_caller]
    pub fn ctl(&self, words: &str) -> Ended {
        self.spawn(words).wait()
    }

    /// Runs `farmctl` to its end, with runtimes.
    #[track_caller]
    pub fn ctl_with(&self, runtimes: &Runtimes, words: &str) -> Ended {
        Process::spawn(&mut self.command(runtimes, words)).wait()
    }

    /// The answer of a command that succeeds.
    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.ctl(&format!("{words} --format json")).exits(0).json()
    }

    /// On the same address as before, if there was one.
    pub fn start_coordinator(&mut self) {
        let words = format!(
            "coordinator --listen {} --data coordinator {}",
            self.address, self.coordinator_flags
        );
        let mut coordinator = self.spawn(&words);
        let line = coordinator.await_log("listening on http");
        self.address = line.split(['/', ' ']).nth(2).expect("an address").into();
        self.coordinator = Some(coordinator);
    }

    pub fn coordinator(&mut self) -> &mut Process {
        self.coordinator.as_mut().expect("the coordinator is running")
    }

    /// Waits for the coordinator to end by itself.
    #[track_caller]
    pub fn await_coordinator(&mut self) -> Ended {
        self.coordinator.take().expect("the coordinator was started").wait()
    }

    /// With SIGKILL.
    pub fn kill_coordinator(&mut self) {
        self.coordinator = None;
    }

    /// Adds a node, or gives one other hardware, and waits for its agent to connect. Its /sys, /proc
    /// and /dev are under `NAME/system`. Unless the test has made those, its GPUs' are sound.
    pub fn add(&mut self, name: &str, runtimes: Runtimes, flags: &str) {
        let has_system = self.folder().join(self.named(name)).join("system").exists();
        if !has_system && runtimes.amd_boards() > 0 {
            crate::AmdSystem::new(self, name, runtimes.amd_boards());
        }
        self.nodes.insert(
            name.into(),
            Node { runtimes, flags: flags.into(), faults: Faults::new(), agent: None },
        );
        self.start_agent(name);
    }

    pub fn start_agent(&mut self, name: &str) {
        let node = &self.nodes[name];
        let mut command = self.command(
            &node.runtimes,
            &format!("agent --name {name} --data {name}/data {}", node.flags),
        );
        command.env("FARM_SYSTEM_ROOT", self.folder().join(self.named(name)).join("system"));
        let mut agent = Process::spawn(node.faults.apply(&mut command));
        agent.await_log("connected to");
        self.nodes.get_mut(name).expect("a known node").agent = Some(agent);
    }

    /// With SIGKILL.
    pub fn kill_agent(&mut self, name: &str) {
        self.nodes.get_mut(name).expect("a known node").agent = None;
    }

    /// With SIGTERM, so that its spool has all that its shards have done.
    pub fn stop_agent(&mut self, name: &str) {
        let agent = self.nodes.get_mut(name).and_then(|node| node.agent.take());
        agent.inspect(|agent| agent.signal(Signal::TERM)).expect("the agent is running").wait();
    }

    pub fn agent(&self, name: &str) -> &Process {
        self.nodes[name].agent.as_ref().expect("the agent is running")
    }

    #[track_caller]
    pub fn await_agent_log(&mut self, name: &str, text: &str) -> String {
        let node = self.nodes.get_mut(name).expect("a known node");
        node.agent.as_mut().expect("the agent is running").await_log(text)
    }

    pub fn faults(&self, name: &str) -> &Faults {
        &self.nodes[name].faults
    }

    /// Waits until the fault on a device has taken effect.
    #[track_caller]
    pub fn await_fault(&self, name: &str, device: usize) {
        eventually("the fault to strike", || self.faults(name).has_struck(device).then_some(()));
    }
}
