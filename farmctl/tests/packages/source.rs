//! `cargo install`, from a git URL.

use gpufarm_testkit::{Farm, Runtimes};

use super::*;

/// It installs the last commit, and not the working tree.
#[test]
fn cargo_installs_a_binary_that_runs_a_farm_away_from_the_checkout() {
    let folder = tempfile::tempdir().unwrap();
    // Cargo names its own checkout after the repository, and that is removed too.
    let (root, name) = (folder.path().display(), "gpufarm-install-test");
    build(&format!(
        "git init --quiet --bare {root}/{name}.git --initial-branch main
        git push --quiet {root}/{name}.git HEAD:refs/heads/main
        target=$PWD/target/installed; cd {root}
        AWS_LC_SYS_NO_JITTER_ENTROPY=1 cargo install --locked --git file://{root}/{name}.git farmctl \
            --root {root} --target-dir \"$target\"
        rm -r {name}.git \"${{CARGO_HOME:-$HOME/.cargo}}\"/git/{{db,checkouts}}/{name}-*"
    ));
    let mut farm = Farm::start(folder.path().join("bin/farmctl"), "");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    farm.ctl("submit").exits(0);
    farm.ctl("health").says(&farm.named("@1: healthy"));
}
