//! The .deb and the RPM, from install to removal, under a real systemd with their own units.

use gpufarm_testkit::eventually;

use super::container::{Container, host_image};
use super::*;

/// systemd needs to mount, and a cgroup tree of its own. Nothing else of the host is opened to it.
fn boot() -> Container {
    let host = Container::start(&format!(
        "--cap-add SYS_ADMIN --cap-add SYSLOG --security-opt apparmor=unconfined \
         --device /dev/kmsg:/dev/kmsg:r --cgroupns private --tmpfs /run --env container=docker {} \
         sh -c 'umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup && exec /lib/systemd/systemd'",
        host_image()
    ));
    eventually("systemd", || {
        host.sh("systemctl is-active multi-user.target").code.filter(|&c| c == 0)
    });
    host
}

fn await_agent(host: &Container) {
    let is_connected = || {
        let nodes = host.sh("farmctl nodes --format json");
        nodes.code == Some(0) && nodes.json()["nodes"][0]["connected"] == true
    };
    eventually("the agent", || is_connected().then_some(()));
}

/// The steps of docs/reference/install.md, with the examples of the config file in use. The sweep is given
/// a label that no node has, or it would keep the device busy.
fn set_up(host: &Container) {
    host.sh("sed -i -E '/^#store/! s/^#([^#])/\\1/' /etc/gpufarm/config.toml
        sed -i '/^every/ a where.pool = \"none\"' /etc/gpufarm/config.toml
        farmctl pki init --pki /var/lib/gpufarm/pki
        systemctl enable --now gpufarm-coordinator")
        .exits(0);
    let token = || host.sh("farmctl pki token > token.txt").code.filter(|&code| code == 0);
    eventually("the coordinator", token);
    host.sh("install -m 600 -o gpufarm-agent token.txt /etc/gpufarm/token.txt
        systemctl enable --now gpufarm-agent")
        .exits(0);
    await_agent(host);
}

fn services(host: &Container) -> Vec<String> {
    let ids = host.sh("systemctl show --value -p MainPID gpufarm-coordinator gpufarm-agent");
    ids.exits(0).stdout.split_whitespace().map(Into::into).collect()
}

/// Both services are restarted, and lose neither their settings nor their data.
fn assert_upgrades(host: &Container, upgrade: &str) {
    let before = services(host);
    host.sh(&format!("rm /etc/gpufarm/token.txt; {upgrade}")).exits(0);
    await_agent(host);
    assert!(services(host).iter().all(|id| id != "0" && !before.contains(id)));
    host.sh("farmctl watch 1").exits(0);
}

fn assert_removal_keeps_the_data(host: &Container, remove: &str, install: &str) {
    host.sh(&format!("{remove}; test ! -e /usr/bin/farmctl")).exits(0);
    assert_eq!(services(host), ["0", "0"]);
    host.sh(&format!("{install}; systemctl start gpufarm-coordinator")).exits(0);
    eventually("the coordinator", || host.sh("farmctl runs").code.filter(|&code| code == 0));
    host.sh("farmctl watch 1; test -s /var/lib/gpufarm-agent/credentials/tls.key").exits(0);
}

/// Runs as the agent's user in its sandbox, and passes only if that is as the unit says.
const SANDBOX_TEST: &str = r#"
scope = "node"
timeout = "1m"
outcome = { from = "exit-code", fail = [1] }
command = ["sh", "-exc", """
    head -c 0 /dev/kmsg; test -e /proc/1/comm; test -w /var/cache/gpufarm-agent
    test ! -w /var/lock; test ! -r /var/lib/gpufarm/pki/ca.key
    grep -Ec '^(CapEff:.0+400000000|NoNewPrivs:.1|Seccomp:.2)$' /proc/self/status | grep -x 3"""]
"#;

#[test]
fn the_deb_runs_a_farm_in_its_sandboxes_and_its_data_outlasts_it() {
    let (host, install) = (boot(), "apt-get install -y /packages/*.deb");
    host.sh(install).exits(0);
    assert_eq!(services(&host), ["0", "0"]);
    let verified = host.sh("systemd-analyze verify /usr/lib/systemd/system/gpufarm-*").exits(0);
    assert_eq!(verified.stdout + &verified.stderr, "");
    host.sh("man farmctl-pki-token").exits(0).says("--expires");
    host.sh("zgrep -A 9 '^== sled ' /usr/share/doc/gpufarm/THIRD-PARTY.txt.gz").says("License");
    host.sh(". /usr/share/bash-completion/completions/farmctl
        COMP_WORDS=(farmctl qual) COMP_CWORD=1; _farmctl farmctl qual farmctl; echo $COMPREPLY")
        .says("qualify");
    host.sh("farmctl suites --site-tests /usr/share/gpufarm/site-tests").says("site/dcgm-diag");

    host.sh(&format!("cat > /etc/gpufarm/site-tests/sandbox.toml <<'END'{SANDBOX_TEST}END"))
        .exits(0);
    set_up(&host);
    host.sh("farmctl submit").exits(0);
    host.sh("farmctl health").says("gpu017: healthy");
    host.sh("farmctl submit --suite site").exits(0);
    host.sh("ls /var/cache/gpufarm-agent/gpufarm/kernels/*").exits(0);

    // What root writes here, the coordinator must be able to read when it next starts.
    host.sh("farmctl pki hosts --pki /var/lib/gpufarm/pki --add other").exits(0);
    host.sh("farmctl backup farm.backup
        systemctl stop gpufarm-coordinator
        mv /var/lib/gpufarm/store /var/lib/gpufarm/store.old
        farmctl restore farm.backup --data /var/lib/gpufarm
        farmctl backup again.backup --data /var/lib/gpufarm
        systemctl start gpufarm-coordinator")
        .exits(0);
    await_agent(&host);
    assert_upgrades(
        &host,
        "dpkg-deb --raw-extract /packages/*.deb next
        sed -i '/^Version/ s/$/+next/' next/DEBIAN/control
        dpkg-deb -Znone --build next next.deb
        dpkg --install next.deb",
    );
    assert_removal_keeps_the_data(&host, "dpkg --purge gpufarm", install);
}

/// Debian's rpm knows nothing of what dpkg has installed, hence `--nodeps`.
#[test]
fn so_does_the_rpm() {
    let (host, install) = (boot(), "rpm --upgrade --force-debian --nodeps /packages/*.rpm");
    host.sh(install).exits(0);
    set_up(&host);
    host.sh(&format!("farmctl submit {CASES}")).exits(0).says("3 pass");
    assert_upgrades(&host, &format!("{install} --replacepkgs"));
    assert_removal_keeps_the_data(&host, "rpm --erase --force-debian gpufarm", install);
}
