//! Certificates as they age. Nothing is restarted.

use super::*;

/// Halfway through its life in a few seconds, with an hour to spare.
fn nearly_due() -> Validity {
    Validity { from: now() - HOUR + Duration::from_secs(6), until: now() + HOUR }
}

fn await_renewal(farm: &Farm, place: &str) {
    let is_renewed = || certificate(farm, place).validity.until > now() + HOUR * 24 * 89;
    eventually("the renewal", || is_renewed().then_some(()));
}

#[test]
fn an_agent_a_person_and_the_coordinator_each_renew_halfway() {
    let mut farm = secure_farm();
    let (pki, hosts) = (folder(&farm, "pki"), certificate(&farm, "pki").hosts);
    issue(&farm, "vera", (Role::Viewer, "vera"), nearly_due());
    issue(&farm, "@1/data/credentials", (Role::Agent, "@1"), nearly_due());
    let authority = pki.authority().unwrap().unwrap();
    pki.issue(&authority, CertificateSubject::Coordinator(&hosts), nearly_due()).unwrap();
    farm.add("@1", Runtimes::none(), "");

    await_renewal(&farm, "pki");
    await_renewal(&farm, "@1/data/credentials");
    for _ in 0..2 {
        farm.ctl("nodes --credentials vera").exits(0);
    }
    await_renewal(&farm, "vera");
    assert_eq!(certificate(&farm, "pki").hosts, hosts);
    let renewals = [farm.named("@1 renew agent @1"), "vera renew viewer vera".into()];
    assert_eq!(deeds(&farm, "--act renew"), renewals);
    farm.kill_agent("@1");
    farm.start_agent("@1");
}

#[test]
fn an_operator_whose_certificate_has_lapsed_gets_back_in_with_the_cas_key() {
    let farm = secure_farm();
    farm.ctl("nodes").exits(0);
    let past = Validity { from: now() - HOUR * 2, until: now() - HOUR };
    issue(&farm, "gpufarm/credentials", (Role::Operator, "alice"), past);
    farm.ctl("nodes").exits(4).says("our certificate has expired");
    farm.ctl("pki issue operator alice").exits(0);
    farm.ctl("nodes").exits(0);
}

#[tokio::test]
async fn a_stream_ends_with_the_certificate_that_opened_it() {
    let farm = secure_farm();
    let (addresses, credentials) = (farm.address().parse().unwrap(), Some(folder(&farm, "vera")));
    let coordinators = gpufarm_wire::Coordinators::new(addresses, credentials);
    // A slow machine may need a longer life to get the stream open in.
    for life in (1..7).map(|power| Duration::from_secs(1 << power)) {
        let validity = Validity::starting(now(), life);
        issue(&farm, "vera", (Role::Viewer, "vera"), validity);
        let Ok(link) = coordinators.connect().await else { continue };
        let mut health = tonic_health::pb::health_client::HealthClient::new(link.channel);
        let Ok(stream) = health.watch(tonic_health::pb::HealthCheckRequest::default()).await else {
            continue;
        };
        let mut stream = stream.into_inner();
        let read = async { while let Ok(Some(_)) = stream.message().await {} };
        tokio::time::timeout(life + Duration::from_secs(120), read).await.unwrap();
        return assert!(now() >= certificate(&farm, "vera").validity.until);
    }
    panic!("no stream could be opened");
}

#[test]
fn certificates_that_were_renewed_while_the_clock_was_ahead_lock_nobody_out() {
    let mut farm = secure_farm();
    let is_ahead = |farm: &Farm, place| certificate(farm, place).validity.from > now();
    let mut ahead = gpufarm_testkit::clock_set_off("+60d");
    ahead.push(("FARM_PKI", "pki".into()));
    for (environment, expected) in [(ahead, true), (vec![("FARM_PKI", "pki".into())], false)] {
        farm.kill_coordinator();
        farm.set_environment(environment);
        farm.start_coordinator();
        farm.ctl("nodes").exits(0);
        assert_eq!(
            ["pki", "gpufarm/credentials"].map(|place| is_ahead(&farm, place)),
            [expected; 2]
        );
    }
}
