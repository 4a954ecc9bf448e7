//! A real PostgreSQL of a test's own, which takes only TLS and a password.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Ended, Process, Signal, eventually, tools};

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65_534;
const CERTIFIED: &str = "certified";

/// A self-signed certificate, and its key.
fn identity(name: &str) -> (String, String) {
    let key = rcgen::KeyPair::generate().expect("make a key");
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).expect("a name");
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    (params.self_signed(&key).expect("make a certificate").pem(), key.serialize_pem())
}

pub struct Postgres {
    server: Option<Process>,
    host: String,
    port: u16,
    folder: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "correct-horse";

    /// With one empty database, `postgres`. Its settings are the defaults, syncing included.
    pub fn start() -> Self {
        let words = "-U farm --pwfile password -A scram-sha-256 -E UTF8 --locale C";
        Self::made_by("initdb", words.split(' '))
    }

    /// A synchronous replica, which takes no writes until it is promoted.
    pub fn replica(&self) -> Self {
        let replica = Self::made_by("pg_basebackup", ["-Rcfast", "-d", &self.url("postgres")]);
        self.sql("postgres", "ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.sql("postgres", "SELECT pg_reload_conf()");
        let state = || self.sql("postgres", "SELECT sync_state FROM pg_stat_replication");
        eventually("the replica", || (state() == "sync").then_some(()));
        replica
    }

    fn made_by<'a>(program: &str, words: impl IntoIterator<Item = &'a str>) -> Self {
        // A port that is given up for a restart is safe from others on an address of its own.
        let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
        let host = format!("127.{a}.{b}.{c}");
        let port = TcpListener::bind((&*host, 0))
            .and_then(|free| free.local_addr())
            .expect("find a port")
            .port();
        let folder = TempDir::with_prefix("gpufarm-postgres-").expect("create a folder");
        let [(server_crt, server_key), (client_crt, client_key)] =
            [&*host, CERTIFIED].map(identity);
        let mut postgres = Self { server: None, host, port, folder };

        let owner = Self::user();
        chown(postgres.folder.path(), owner, owner).expect("hand the folder over");
        let rules = format!(
            "hostssl all {CERTIFIED} 127.0.0.0/8 cert\nhostssl all,replication all 127.0.0.0/8 scram-sha-256\n"
        );
        for (name, text) in [
            ("password", Self::PASSWORD),
            ("server.crt", &server_crt),
            ("server.key", &server_key),
            ("client.crt", &client_crt),
            ("client.key", &client_key),
            ("hba.conf", &rules),
        ] {
            let path = postgres.file(name);
            fs::write(&path, text).expect("write a file");
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("guard it");
            chown(path, owner, owner).expect("hand it over");
        }
        let mut make = postgres.command(program);
        Process::spawn(make.args(["-Ddata", "--no-sync"]).args(words)).wait().exits(0);
        postgres.resume();
        postgres
    }

    /// `server.crt`, or `client.crt` and `client.key`, with which the role `certified` logs in.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn user() -> Option<u32> {
        rustix::process::geteuid().is_root().then_some(NOBODY)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(tools::postgres().join(program));
        if let Some(user) = Self::user() {
            command.uid(user).gid(user);
        }
        command.current_dir(self.folder.path()).env_clear();
        command
    }

    /// Starts the server again, on the same address.
    pub fn resume(&mut self) {
        let settings = format!(
            "-D data -h {} -p {} --unix_socket_directories= --hba_file=hba.conf --ssl=on \
             --ssl_cert_file=../server.crt --ssl_key_file=../server.key --ssl_ca_file=../client.crt",
            self.host, self.port
        );
        let mut server = Process::spawn(self.command("postgres").args(settings.split_whitespace()));
        server.await_log("ready to accept");
        self.server = Some(server);
    }

    /// With no checkpoint, so that it must recover as after a crash.
    pub fn crash(&mut self) {
        if let Some(server) = self.server.take() {
            server.signal(Signal::QUIT);
            server.wait();
        }
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn url(&self, database: &str) -> String {
        let (Self { host, port, .. }, password) = (self, Self::PASSWORD);
        let root = self.file("server.crt");
        format!(
            "postgres://farm:{password}@{host}:{port}/{database}?sslmode=verify-full&sslrootcert={}",
            root.display()
        )
    }

    /// The URL of a new, empty database.
    pub fn create(&self, database: &str) -> String {
        self.sql("postgres", &format!("CREATE DATABASE {database}"));
        self.url(database)
    }

    /// The whole database, as SQL.
    pub fn dump(&self, database: &str) -> String {
        let mut dump = self.command("pg_dump");
        let dump = Process::spawn(dump.args(["--no-owner", "--inserts", &self.url(database)]))
            .wait()
            .exits(0);
        // Only the latest versions of psql know the commands that begin so.
        dump.stdout
            .lines()
            .filter(|line| !line.starts_with('\\'))
            .map(|line| format!("{line}\n"))
            .collect()
    }

    pub fn load(&self, database: &str, dump: &str) {
        fs::write(self.file("dump.sql"), dump).expect("write the dump");
        let words = ["-Xq1", "-vON_ERROR_STOP=1", "-fdump.sql", &self.url(database)];
        Process::spawn(self.command("psql").args(words)).wait().exits(0);
    }

    /// `psql`, with these statements under way.
    pub fn spawn_sql(&self, database: &str, statements: &str) -> Process {
        Process::spawn(self.command("psql").args(["-XqAt", &self.url(database), "-c", statements]))
    }

    /// The rows that `psql` prints, with `|` between their columns.
    #[track_caller]
    pub fn sql(&self, database: &str, statements: &str) -> String {
        let Ended { stdout, .. } = self.spawn_sql(database, statements).wait().exits(0);
        stdout.trim_end().to_owned()
    }
}

impl Drop for Postgres {
    /// SIGKILL would leave its shared memory behind.
    fn drop(&mut self) {
        self.crash();
    }
}
