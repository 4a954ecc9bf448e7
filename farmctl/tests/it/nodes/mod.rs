//! Whole nodes of the kinds that users have, sound and broken, on the NVML stand-in and AMD's trees.

mod amd;
mod capture;
mod kubelet;
mod nvidia;
mod server;
mod slurm;

use gpufarm_testkit::{Ended, System};

use super::*;

/// A copy with the host, under which PCIe is judged.
const COPY: &str = "match = 'transfer/host-to-device'\nparams = { size = '2MiB', samples = 1 }";

fn check(farm: &Farm, flags: &str) -> Ended {
    farm.ctl_with(&Runtimes::none().with_nvml(), &format!("check {flags}"))
}

/// The exit code of `check`, and the codes of its reasons and then, in brackets, of its notices.
fn verdict(farm: &Farm, flags: &str) -> String {
    let ended = check(farm, &format!("{flags} --format json"));
    let codes = |key| Vec::from_iter(distinct(items(&ended.json()[key]), &["code"]));
    let notices = codes("notices").into_iter().map(|code| format!("({code})"));
    let words =
        [ended.code.unwrap().to_string()].into_iter().chain(codes("reasons")).chain(notices);
    words.collect::<Vec<_>>().join(" ")
}

/// Runs cases on the whole farm, and then qualifies it by them, as the profile `cases.toml`.
#[track_caller]
fn test_and_qualify(farm: &Farm, cases: &str) -> Ended {
    // The stand-in's speed is the CPU's, which is not to be compared.
    farm.write("cases.toml", &format!("limits.peer_group = 1000\n[[cases]]\n{cases}"));
    farm.ctl("submit --profile cases.toml --no-triage");
    farm.ctl("qualify --profile cases.toml")
}
