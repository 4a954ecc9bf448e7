//! A site's own CA, here made with OpenSSL.

use std::fs;
use std::process::Command;

use super::*;

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const CA: &str = "-addext basicConstraints=critical,CA:TRUE";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";

fn openssl(farm: &Farm, words: &str) -> Ended {
    let mut command = Command::new("openssl");
    command.args(farm.named(words).split_whitespace()).current_dir(farm.folder());
    Process::spawn(&mut command).wait().exits(0)
}

/// Makes `PLACE/tls.crt` and `PLACE/tls.key`, with the root in `PLACE/ca.crt`.
fn certify(farm: &Farm, place: &str, subject: &str, flags: &str) {
    let path = folder(farm, place).0;
    fs::create_dir_all(&path).unwrap();
    let issuer = if place == "root" { "" } else { "-CA root/tls.crt -CAkey root/tls.key" };
    let out = format!("-keyout {place}/tls.key -out {place}/tls.crt");
    let request = "req -x509 -config /dev/null -noenc -days 30";
    openssl(farm, &format!("{request} -subj {subject} {issuer} {flags} {out}"));
    fs::copy(farm.folder().join("root/tls.crt"), path.join("ca.crt")).unwrap();
}

fn site() -> Farm {
    let farm = idle_farm();
    certify(&farm, "root", "/O=Site/CN=Root", &format!("{P256} {CA}"));
    farm
}

#[test]
fn the_farm_signs_with_the_sites_intermediate() {
    let mut farm = site();
    certify(&farm, "mid", "/C=SE/O=Site/CN=GPUs", &format!("-newkey rsa:2048 {CA}"));
    certify(&farm, "leaf", "/CN=leaf", &format!("{P256} {LEAF}"));
    certify(&farm, "domain", "/DC=org/DC=example/CN=GPUs", &format!("{P256} {CA}"));
    openssl(&farm, "rsa -in mid/tls.key -traditional -out old-style.key");
    let init = |certificate: &str, key: &str| {
        farm.ctl(&format!("pki init --host {} --ca-cert {certificate} --ca-key {key}", host(&farm)))
    };
    init("mid/tls.crt", "leaf/tls.key").exits(2).says("does not go with its key");
    init("leaf/tls.crt", "leaf/tls.key").exits(2).says("CA:TRUE");
    init("domain/tls.crt", "domain/tls.key").exits(2).says("repeats a field");
    init("mid/tls.crt", "old-style.key").exits(0);
    farm.start_coordinator();
    farm.add("@1", Runtimes::none(), &format!("--join {}", token(&farm, "")));

    let node = "@1/data/credentials";
    let verify = "verify -CAfile root/tls.crt -untrusted mid/tls.crt -purpose";
    openssl(&farm, &format!("{verify} sslclient {node}/tls.crt"));
    openssl(&farm, &format!("{verify} sslserver -verify_ip {} pki/tls.crt", host(&farm)));
    assert_eq!(certificate(&farm, node).validity.until, certificate(&farm, "mid").validity.until);
}

#[test]
fn the_site_issues_every_certificate_and_the_farm_holds_no_ca() {
    let mut farm = site();
    let leaf = format!("{P256} {LEAF}");
    certify(&farm, "pki", "/CN=head", &format!("{leaf} -addext subjectAltName=IP:{}", host(&farm)));
    certify(&farm, "gpufarm/credentials", "/OU=IT/OU=gpufarm-operator/CN=alice", &leaf);
    certify(&farm, "node", "/OU=gpufarm-agent/CN=@1", &leaf);
    certify(&farm, "printer", "/OU=IT/CN=printer", &leaf);
    let trusted = fs::read_to_string(farm.folder().join("pki/ca.crt")).unwrap();
    farm.write("pki/ca.crt", &format!("\u{feff}{}", trusted.replace('\n', "\r\n")));
    farm.start_coordinator();

    let mut agent = farm.spawn("agent --credentials node");
    agent.await_log(&farm.named("as @1"));
    farm.ctl("nodes --credentials printer").exits(4).says("gives no role");
    farm.ctl("pki token").exits(4).says("get the certificate from your site");
    farm.ctl("pki revoke --nodes @1").exits(0);
    agent.wait().exits(4).says("was revoked");

    let revoked = now();
    eventually("a later second", || (now() > revoked + Duration::from_secs(1)).then_some(()));
    certify(&farm, "again", "/OU=gpufarm-agent/CN=@1", &leaf);
    farm.spawn("agent --credentials again").await_log("connected to");
    refused_agent(&farm, "--credentials node").says("was revoked");
}
