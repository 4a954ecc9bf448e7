//! The config file, and the defaults beneath it. Flags and the environment rank above both.
//!
//! `docs/reference/config.md` is made from these tables. A key with no comment is described by its flag.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpufarm_daemon::IdleCheck;
use gpufarm_model::file::{optional_duration, parse_toml, scalar_table};
use gpufarm_model::{Labels, NodeName, PortName, Severities};
use gpufarm_pki::Folder;
use gpufarm_wire::{Address, Addresses, Client, Coordinators};
use serde::Deserialize;

use crate::automation::{OnChangeTable, SweepTable};
use crate::exit::{Failure, Result};
use crate::input::read_text;
use crate::trust;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    coordinator: Option<AddressList>,
    credentials: Option<PathBuf>,
    /// The site's own severity for a finding code or an Xid, as in `ecc_off = "notice"` or
    /// `xid_63 = "degraded"`. The coordinator and `farmctl check` each read their own file.
    severity: Severities,
    server: ServerConfig,
    agent: AgentConfig,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected an address, or an array of addresses")]
enum AddressList {
    Text(String),
    Array(Vec<String>),
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub listen: Option<String>,
    pub http: Option<String>,
    pub data: Option<PathBuf>,
    pub store: Option<String>,
    pub on_change: Option<OnChangeTable>,
    /// A file that holds the URL of a webhook, such as Slack's, which is told when a node goes bad.
    pub webhook_file: Option<PathBuf>,
    pub sweeps: Vec<SweepTable>,
    pub pki: Option<PathBuf>,
    #[serde(deserialize_with = "optional_duration")]
    pub certificate_lifetime: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub freshness: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub lease: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub retention: Option<Duration>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    pub name: Option<NodeName>,
    pub data: Option<PathBuf>,
    /// The folder with the node's ca.crt, tls.crt and tls.key. By default, DATA/credentials.
    pub credentials: Option<PathBuf>,
    pub join: Option<PathBuf>,
    pub site_tests: Option<PathBuf>,
    /// A program and its arguments. Tests run only while it exits with 0.
    pub idle_command: Vec<String>,
    /// How often that is asked. By default, 10s.
    #[serde(deserialize_with = "optional_duration")]
    pub idle_interval: Option<Duration>,
    /// How many GPUs `farmctl check` expects, unless `--gpus` says otherwise.
    pub gpus: Option<u32>,
    /// How many network ports `farmctl check` expects to be up, unless `--ports` says otherwise.
    pub ports: Option<u32>,
    /// The network ports to use, unless `--port` names others.
    pub port_names: Vec<PortName>,
    pub include_cpu: bool,
    /// The node's labels, to which `--label` adds.
    #[serde(deserialize_with = "scalar_table")]
    pub labels: Labels,
}

impl AgentConfig {
    fn idle_check(&self) -> IdleCheck {
        let interval = self.idle_interval.unwrap_or(Duration::from_secs(10));
        IdleCheck {
            command: self.idle_command.clone(),
            interval: interval.max(Duration::from_secs(1)),
        }
    }
}

/// The config file that is read unless another is named.
pub fn usual_file() -> Option<PathBuf> {
    let folders = [user_folder("XDG_CONFIG_HOME", ".config"), Some("/etc/gpufarm".into())];
    folders
        .into_iter()
        .flatten()
        .map(|folder| folder.join("config.toml"))
        .find(|path| path.exists())
}

/// What every command is given.
#[derive(Debug, Clone)]
pub struct Context {
    /// The config file, if there is one.
    file: Option<PathBuf>,
    addresses: Addresses,
    /// The folder of a person's credentials, if one was named.
    credentials: Option<PathBuf>,
    pub severities: Severities,
    pub server: ServerConfig,
    pub agent: AgentConfig,
}

impl Context {
    pub fn load(
        addresses: Option<Addresses>,
        credentials: Option<PathBuf>,
        path: Option<&Path>,
    ) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::input(format!(
                "config file {}: {why}",
                path.unwrap_or(Path::new("")).display()
            ))
        };
        let file: File = match path {
            Some(path) => {
                parse_toml(&read_text(path, "config file", 1 << 20)?).map_err(|e| refuse(&e))?
            }
            None => File::default(),
        };
        let configured = match file.coordinator {
            Some(AddressList::Text(text)) => text,
            Some(AddressList::Array(addresses)) => addresses.join(","),
            None => "127.0.0.1".into(),
        };
        let configured = configured.parse().map_err(|e| refuse(&e))?;
        let agents = credentials.clone().or(file.agent.credentials);
        Ok(Self {
            file: path.map(Into::into),
            addresses: addresses.unwrap_or(configured),
            credentials: credentials.or(file.credentials),
            severities: file.severity,
            server: file.server,
            agent: AgentConfig { credentials: agents, ..file.agent },
        })
    }

    /// Refuses a key that leads to a command, if another user could change it or the config file.
    pub fn check_trusted(&self, key: &str, command: &[String]) -> Result<()> {
        let checked = self.file.as_deref().map_or(Ok(()), trust::check_path);
        let checked = checked.and_then(|()| trust::check_words(command));
        checked.map_err(|why| Failure::input(format!("the config file's {key} is not safe: {why}")))
    }

    pub fn idle_check(&self) -> Result<IdleCheck> {
        if !self.agent.idle_command.is_empty() {
            self.check_trusted("idle_command", &self.agent.idle_command)?;
        }
        Ok(self.agent.idle_check())
    }

    /// The same, with every call going to this coordinator.
    pub fn at(&self, address: Address) -> Self {
        Self { addresses: address.into(), ..self.clone() }
    }

    pub fn client(&self) -> Client {
        let is_meant = |folder: &Folder| self.credentials.is_some() || folder.is_in_use();
        Client::new(self.coordinators(self.credentials().ok().filter(is_meant)))
    }

    pub fn coordinators(&self, credentials: Option<Folder>) -> Coordinators {
        Coordinators::new(self.addresses.clone(), credentials)
    }

    /// Where a person's credentials are, or are to be.
    pub fn credentials(&self) -> Result<Folder> {
        config_folder(self.credentials.clone(), "credentials")
    }

    /// Where the coordinator's CA and certificate are, or are to be.
    pub fn pki(&self, given: Option<PathBuf>) -> Result<Folder> {
        config_folder(given.or_else(|| self.server.pki.clone()), "pki")
    }

    /// This node's name: the given one, the configured one, or the host's without its domain.
    pub fn node_name(&self, given: Option<NodeName>) -> Result<NodeName> {
        if let Some(name) = given.or_else(|| self.agent.name.clone()) {
            return Ok(name);
        }
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        let short = host.split('.').next().unwrap_or_default();
        short.parse().map_err(|error| {
            Failure::input(format!("the host's name will not do ({error}): give --name"))
        })
    }
}

fn user_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let path = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(path(variable).or_else(|| Some(path("HOME")?.join(under_home)))?.join("gpufarm"))
}

/// The given folder, or else the user's own that is named like its flag.
fn config_folder(given: Option<PathBuf>, flag: &str) -> Result<Folder> {
    let folder = given.or_else(|| Some(user_folder("XDG_CONFIG_HOME", ".config")?.join(flag)));
    folder.map(Folder).ok_or_else(|| Failure::input(format!("HOME is not set: give --{flag}")))
}

/// The first of these: the given data folder, the one in `FARM_DEFAULT_DATA`, the configured one, and
/// the one named `default` among the user's own.
pub fn data_folder(
    given: Option<PathBuf>,
    configured: Option<&Path>,
    default: &str,
) -> Result<PathBuf> {
    let packaged = env::var_os("FARM_DEFAULT_DATA").filter(|it| !it.is_empty()).map(PathBuf::from);
    let folder = given.or(packaged).or(configured.map(Into::into));
    folder.as_deref().map_or(Ok(()), check_data_folder)?;
    let folder =
        folder.or_else(|| Some(user_folder("XDG_DATA_HOME", ".local/share")?.join(default)));
    let folder = folder.ok_or_else(|| {
        Failure::input("HOME is not set, so there is no default data folder: give --data")
    })?;
    std::path::absolute(&folder)
        .map_err(|error| Failure::input(format!("--data {folder:?}: {error}")))
}

/// The error does not repeat a URL, which may hold a password.
pub fn check_data_folder(folder: &Path) -> Result<()> {
    let hint = "the data folder's name is a URL: give a database with --store, or `store` in the config file";
    if folder.to_string_lossy().contains("://") { Err(Failure::input(hint)) } else { Ok(()) }
}

/// Compiled kernels outlive any one data folder, where the user has a place for caches.
pub fn kernel_cache(data: &Path) -> PathBuf {
    user_folder("XDG_CACHE_HOME", ".cache").unwrap_or_else(|| data.into()).join("kernels")
}
