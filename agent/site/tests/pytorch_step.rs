//! How `deploy/site-tests/pytorch_step.py` judges digests, which needs no PyTorch.

use std::process::Command;

/// Each argument is a GPU, and each of its digits the digest of one run.
const JUDGE: &str = "
import sys
from pytorch_step import judge
runs = {f'gpu{n}': [(('loss', int(run)),) for run in own] for n, own in enumerate(sys.argv[1:])}
for verdict, text in judge(runs):
    print(verdict.name, *(word.strip(',') for word in text.split() if word.startswith('gpu')))
";

fn findings(gpus: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/site-tests");
    let mut python = Command::new("python3");
    python.current_dir(folder).args(["-B", "-c", JUDGE]).args(gpus.split(' '));
    let output = python.output().expect("Python starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

#[test]
fn gpus_that_agree_pass() {
    assert_eq!(["111", "111 111"].map(findings), ["", ""]);
}

#[test]
fn a_gpu_fails_against_three_others_or_against_its_own_runs() {
    assert_eq!(findings("222 111 111 111"), "FAIL gpu0");
    assert_eq!(findings("21111"), "FAIL gpu0");
    assert_eq!(findings("111 123"), "FAIL gpu1");
}

#[test]
fn no_gpu_is_blamed_for_a_tie_or_for_a_job_that_is_not_deterministic() {
    assert_eq!(findings("111 222"), "UNDECIDED gpu1");
    assert_eq!(findings("123 456"), "UNDECIDED gpu0\nUNDECIDED gpu1");
}
