//! The real parts: coordinator processes, their store and their CA, and `farmctl`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use gpufarm_model::{Identity, NodeName};
use gpufarm_pki::{Authority, CertificateSubject, Folder, LIFETIME, Validity};
use gpufarm_store::Location;
use gpufarm_testkit::Postgres;
use gpufarm_wire::{Client, Coordinators};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

pub struct Site {
    farmctl: PathBuf,
    /// With PostgreSQL there are two, of which one stands by.
    pub addresses: Vec<String>,
    postgres: Option<Postgres>,
    authority: Authority,
    data: TempDir,
    /// In memory, since each key is synced.
    keys: TempDir,
}

/// How a command went.
pub struct Cost {
    pub time: Duration,
    pub peak_mib: f64,
}

impl Site {
    pub async fn new(farmctl: PathBuf, with_postgres: bool) -> Result<Self> {
        let free = |_| Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string());
        let addresses = (0..=usize::from(with_postgres)).map(free).collect::<Result<_>>()?;
        let (data, keys) = (TempDir::new()?, TempDir::new_in("/dev/shm")?);
        let mut init = Command::new(&farmctl);
        init.args(["pki", "init", "--host", "127.0.0.1", "--operator", "bench"]);
        let init =
            init.env("XDG_CONFIG_HOME", keys.path()).output().await.context("start farmctl")?;
        ensure!(init.status.success(), "{}", String::from_utf8_lossy(&init.stderr));
        let authority = Folder(keys.path().join("gpufarm/pki")).authority()?.context("no CA")?;
        Ok(Self {
            farmctl,
            addresses,
            postgres: with_postgres.then(Postgres::start),
            authority,
            data,
            keys,
        })
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.farmctl);
        command
            .args(words.split_whitespace())
            .env("XDG_CONFIG_HOME", self.keys.path())
            .env("FARM_COORDINATOR", self.addresses.join(","))
            .env("FARM_LOG", "error")
            .current_dir(self.data.path())
            .kill_on_drop(true);
        command
    }

    pub fn start_coordinator(&self, index: usize) -> Result<Child> {
        let mut command = self.command(&format!("coordinator --listen {}", self.addresses[index]));
        command.env("FARM_PKI", self.keys.path().join("gpufarm/pki"));
        match &self.postgres {
            Some(server) => command.env("FARM_STORE", server.url("postgres")),
            None => command.env("FARM_DATA", "farm"),
        };
        Ok(command.spawn()?)
    }

    /// An empty store of the same kind as the coordinator's.
    pub fn spare_store(&self) -> Result<Location> {
        Ok(match &self.postgres {
            Some(server) => Location::Database(Box::new(server.create("spare").parse()?)),
            None => Location::Folder(self.data.path().join("spare")),
        })
    }

    pub fn store_mib(&self) -> Result<u64> {
        let bytes = match &self.postgres {
            Some(server) => {
                server.sql("postgres", "SELECT pg_database_size('postgres')").parse()?
            }
            None => {
                let size =
                    |file| Ok(self.data.path().join("farm/store").join(file).metadata()?.len());
                ["sled/db", "results", "journal.1", "journal.2"]
                    .into_iter()
                    .map(size)
                    .sum::<Result<u64>>()?
            }
        };
        Ok(bytes >> 20)
    }

    pub fn certify(&self, node: &NodeName) -> Result<Folder> {
        let folder = Folder(self.keys.path().join(node.as_str()));
        let validity = Validity::starting(SystemTime::now().into(), LIFETIME);
        folder.issue(
            &self.authority,
            CertificateSubject::Member(&Identity::agent(node)),
            validity,
        )?;
        Ok(folder)
    }

    pub fn coordinators(&self, credentials: Folder) -> Result<Coordinators> {
        Ok(Coordinators::new(self.addresses.join(",").parse()?, Some(credentials)))
    }

    /// An operator's client, once a coordinator answers.
    pub async fn client(&self) -> Result<Client> {
        let coordinators =
            self.coordinators(Folder(self.keys.path().join("gpufarm/credentials")))?;
        let answering = async {
            loop {
                let client = Client::new(coordinators.clone());
                if client.runs(1).await.is_ok() {
                    return client;
                }
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(Duration::from_secs(300), answering).await.context("no coordinator answers")
    }

    pub fn write(&self, file: &str, text: &str) -> Result<()> {
        Ok(std::fs::write(self.data.path().join(file), text)?)
    }

    /// Runs `farmctl` to its end, whatever the verdict.
    pub async fn measure(&self, words: &str) -> Result<Cost> {
        let began = Instant::now();
        let mut child = self.command(words).stdout(Stdio::null()).spawn()?;
        let mut peak_mib = 0.0;
        loop {
            peak_mib = mib(&child, "VmHWM").unwrap_or(peak_mib);
            if let Ok(status) = timeout(Duration::from_millis(5), child.wait()).await {
                ensure!(matches!(status?.code(), Some(0 | 3)), "farmctl {words} failed");
                return Ok(Cost { time: began.elapsed(), peak_mib });
            }
        }
    }
}

/// One of the sizes in a process's status.
pub fn mib(process: &Child, field: &str) -> Result<f64> {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", process.id().context("it has ended")?))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such size")?;
    Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? / 1024.0)
}

/// The time for which a process's own threads have run.
pub fn cpu_time(process: &Child) -> Result<Duration> {
    let stat =
        std::fs::read_to_string(format!("/proc/{}/stat", process.id().context("it has ended")?))?;
    let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
    let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(Duration::from_millis(ticks * 10))
}
