//! `cargo install`, from a git URL.

use gpufarm_testkit::{Farm, Runtimes};

use super::*;

/// It installs the last commit, and not the working tree.
#[test]
fn cargo_installs_a_binary_that_runs_a_farm_away_from_the_checkout() {
    let folder = tempfile::tempdir().unwrap();
    let (root, name) = (folder.path().display(), "gpufarm-install-test");
    // The build folder is kept for its dependencies. Cargo would take our own crates there for
    // fresh, whichever commit they came from, so they are forgotten.
    build(&format!(
        "trap 'rm -rf \"${{CARGO_HOME:-$HOME/.cargo}}\"/git/{{db,checkouts}}/{name}-*' EXIT
        git init --quiet --bare {root}/{name}.git --initial-branch main
        git push --quiet {root}/{name}.git HEAD:refs/heads/main
        target=$PWD/target/installed; cd {root}
        rm -rf \"$target\"/release/.fingerprint/{{gpufarm,farmctl}}-*
        AWS_LC_SYS_NO_JITTER_ENTROPY=1 cargo install --locked --git file://{root}/{name}.git farmctl \
            --root {root} --target-dir \"$target\"
        rm -r {name}.git"
    ));
    let mut farm = Farm::start(folder.path().join("bin/farmctl"), "");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    farm.ctl("submit").exits(0);
    farm.ctl("health").says(&farm.named("@1: healthy"));
}
