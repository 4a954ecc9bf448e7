//! Every RPC, by every kind of caller.

use gpufarm_wire::{ClientError, Coordinators, Link};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Request};

use super::*;

/// Who may make each call. `anybody` needs no certificate.
const TABLE: &[(&str, &str)] = &[
    ("gpufarm.v1.Agent/Attach", "agent"),
    ("gpufarm.v1.Operator/Submit", "operator"),
    ("gpufarm.v1.Operator/CancelRun", "operator"),
    ("gpufarm.v1.Operator/ImportInventory", "operator"),
    ("gpufarm.v1.Operator/Decide", "operator"),
    ("gpufarm.v1.Operator/Backup", "operator"),
    ("gpufarm.v1.Operator/GetRun", "viewer operator"),
    ("gpufarm.v1.Operator/WatchRun", "viewer operator"),
    ("gpufarm.v1.Operator/ListRuns", "viewer operator"),
    ("gpufarm.v1.Operator/ListResults", "viewer operator"),
    ("gpufarm.v1.Operator/GetResult", "viewer operator"),
    ("gpufarm.v1.Operator/ListCases", "viewer operator"),
    ("gpufarm.v1.Operator/ListNodes", "viewer operator"),
    ("gpufarm.v1.Operator/GetHealth", "viewer operator"),
    ("gpufarm.v1.Operator/Qualify", "viewer operator"),
    ("gpufarm.v1.Operator/GetHistory", "viewer operator"),
    ("gpufarm.v1.Operator/GetTrends", "viewer operator"),
    ("gpufarm.v1.Security/Enrol", "anybody"),
    ("gpufarm.v1.Security/Renew", "agent viewer operator"),
    ("gpufarm.v1.Security/CreateToken", "operator"),
    ("gpufarm.v1.Security/CreatePassword", "operator"),
    ("gpufarm.v1.Security/Revoke", "operator"),
    ("gpufarm.v1.Security/ListCredentials", "operator"),
    ("gpufarm.v1.Security/ListAudit", "viewer operator"),
    ("grpc.health.v1.Health/Check", "agent viewer operator"),
    ("grpc.health.v1.Health/Watch", "agent viewer operator"),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "viewer operator"),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "viewer operator"),
];

#[test]
fn every_rpc_has_a_row() {
    let sets = [
        gpufarm_wire::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut rpcs = BTreeSet::new();
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
        for service in &file.service {
            let name = format!("{}.{}", file.package(), service.name());
            rpcs.extend(service.method.iter().map(|method| format!("{name}/{}", method.name())));
        }
    }
    assert_eq!(rpcs, TABLE.iter().map(|(rpc, _)| rpc.to_string()).collect());
}

/// Sends an empty message, which is a request of any type, and says how far it got.
async fn call(link: &Result<Link, ClientError>, rpc: &str) -> String {
    let link = match link {
        Ok(link) => link,
        Err(error) => return error.to_string(),
    };
    let mut client = tonic::client::Grpc::new(link.channel.clone());
    client.ready().await.unwrap();
    let (request, path) =
        (Request::new(tokio_stream::once(())), format!("/{rpc}").parse().unwrap());
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    match client.streaming(request, path, codec).await {
        Ok(_) => "served".into(),
        Err(status) if status.code() == Code::InvalidArgument => "served".into(),
        Err(status) if status.message().starts_with("the join token") => "served".into(),
        Err(status) if status.code() == Code::NotFound => "served".into(),
        Err(status) => format!("{:?}: {}", status.code(), status.message()),
    }
}

#[tokio::test]
async fn every_rpc_refuses_all_but_the_roles_in_its_row() {
    let farm = secure_farm();
    let current = Validity::starting(now(), HOUR);
    for role in [Role::Agent, Role::Viewer, Role::Operator] {
        let past = Validity { from: now() - HOUR * 2, until: now() - HOUR };
        issue(&farm, &format!("{role}"), (role, "sound"), current);
        issue(&farm, &format!("expired-{role}"), (role, "old"), past);
        issue(&farm, &format!("revoked-{role}"), (role, "gone"), current);
        let flag = if role == Role::Agent { "nodes".into() } else { role.to_string() };
        farm.ctl(&format!("pki revoke --{flag} gone --unseen")).exits(0);

        let (foreign, stranger) =
            (format!("foreign-{role}"), Identity { role, name: "x".parse().unwrap() });
        let other = gpufarm_pki::Authority::generate(now()).unwrap();
        folder(&farm, &foreign)
            .issue(&other, CertificateSubject::Member(&stranger), current)
            .unwrap();
        // It trusts the coordinator, so that the refusal is the coordinator's.
        std::fs::copy(folder(&farm, "pki/ca.crt").0, folder(&farm, &foreign).0.join("ca.crt"))
            .unwrap();
    }
    let to = |place: Option<&str>| {
        Coordinators::new(farm.address().parse().unwrap(), place.map(|place| folder(&farm, place)))
    };
    let connect = async |place: &str| to(Some(place)).connect().await;
    let pin = folder(&farm, "pki").credentials().unwrap().pin().unwrap();

    let logged = deeds(&farm, "");
    for &(rpc, allowed) in TABLE {
        let expect = async |link, outcome: &str| {
            let got = call(&link, rpc).await;
            assert!(got.contains(outcome), "{rpc}: expected {outcome:?}, and got {got:?}");
        };
        let unless_open = |refusal| if allowed == "anybody" { "served" } else { refusal };
        expect(to(None).connect().await, "Unauthenticated: it takes only TLS").await;
        let anonymous = to(None).connect_as_newcomer(pin.clone()).await;
        expect(anonymous, unless_open("Unauthenticated: this call needs a certificate")).await;
        expect(connect("pki").await, "does not accept our certificate").await;
        for role in ["agent", "viewer", "operator"] {
            expect(connect(&format!("foreign-{role}")).await, "(UnknownCA)").await;
            expect(connect(&format!("expired-{role}")).await, "our certificate has expired").await;
            expect(connect(&format!("revoked-{role}")).await, unless_open("gone was revoked"))
                .await;
        }
    }
    assert_eq!(deeds(&farm, ""), logged, "a stranger changed something");

    for role in ["agent", "viewer", "operator"] {
        let link = connect(role).await;
        for &(rpc, allowed) in TABLE {
            let may = allowed == "anybody" || allowed.contains(role);
            let got = call(&link, rpc).await;
            let expected = if may { "served" } else { "PermissionDenied" };
            assert!(got.starts_with(expected), "{rpc} as {role}: {got}");
        }
        assert!(call(&link, "gpufarm.v1.Operator/Later").await.starts_with("Unimplemented"));
    }
}
