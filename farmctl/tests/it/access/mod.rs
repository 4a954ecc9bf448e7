//! Who gets in, and what they may do there.

mod audit;
mod enrolment;
mod orders;
mod renewal;
mod site_ca;
mod table;

use std::time::{Duration, SystemTime};

use gpufarm_model::{Identity, Role, Timestamp};
use gpufarm_pki::{Certificate, CertificateSubject, Folder, Validity};
use gpufarm_testkit::{Ended, Process, eventually};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn host(farm: &Farm) -> &str {
    farm.address().split(':').next().unwrap()
}

/// A farm with no process yet, whose coordinator will serve TLS from the folder `pki`.
fn idle_farm() -> Farm {
    let mut farm = Farm::idle(FARMCTL);
    farm.set_environment(vec![("FARM_PKI", "pki".into()), ("FARM_LOG", "trace".into())]);
    farm
}

/// Commands run as the operator `alice`.
pub fn secure_farm() -> Farm {
    let mut farm = idle_farm();
    farm.ctl(&format!("pki init --host {} --operator alice", host(&farm))).exits(0);
    farm.start_coordinator();
    farm
}

pub fn token(farm: &Farm, flags: &str) -> String {
    farm.ctl(&format!("pki token {flags}")).exits(0).stdout.trim().into()
}

/// Enrols a person, whose credentials are then in the folder of that name.
fn join(farm: &Farm, role: Role, name: &str) {
    let token = token(farm, &format!("--{role} {name}"));
    farm.ctl(&format!("pki join {token} --credentials {name}")).exits(0).says(name);
}

/// Runs an agent that is expected to give up.
fn refused_agent(farm: &Farm, flags: &str) -> Ended {
    farm.ctl(&format!("agent {flags}")).exits(4)
}

fn folder(farm: &Farm, name: &str) -> Folder {
    Folder(farm.folder().join(farm.named(name)))
}

fn certificate(farm: &Farm, name: &str) -> Certificate {
    folder(farm, name).credentials().unwrap().certificate
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Signs with the farm's CA, for any time, since no test can wait for weeks.
fn issue(farm: &Farm, place: &str, (role, name): (Role, &str), validity: Validity) {
    let authority = folder(farm, "pki").authority().unwrap().unwrap();
    let identity = Identity { role, name: farm.named(name).parse().unwrap() };
    folder(farm, place).issue(&authority, CertificateSubject::Member(&identity), validity).unwrap();
}

/// The audit log, oldest first, as in `alice submit run 1`.
fn deeds(farm: &Farm, flags: &str) -> Vec<String> {
    let log = farm.json(&format!("audit --limit 0 {flags}"));
    let line = |entry| distinct([entry], &["name", "act", "subject"]).pop_first().unwrap();
    items(&log["entries"]).iter().rev().map(line).collect()
}
