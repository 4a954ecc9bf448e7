//! What PostgreSQL alone must do.

use gpufarm_model::{Actor, Audited, Timestamp};
use gpufarm_store::{Error, Store};
use gpufarm_testkit::{Postgres, Relay, eventually};

use crate::coordinator::{Coordinator, busy_farm};
use crate::{database, open};

#[test]
fn a_person_can_query_the_tables() {
    let server = Postgres::start();
    let _farm = busy_farm(&database(&server.url("postgres")));
    let sql = |query| server.sql("postgres", &format!("SET search_path = gpufarm; {query}"));
    let failures = "SELECT r.node, d.model, case_name, metrics->'time', n.labels->>'rack\u{fffd}'
        FROM results r JOIN devices d ON d.id = r.device JOIN nodes n ON n.name = r.node
        WHERE outcome = 'fail' AND r.node = 'b'";
    assert_eq!(sql(failures), "b|G1|sort/900|0.30000000000000004|'); --\u{fffd}");
    assert_eq!(
        sql("SELECT id, state, verdict, counts->'fail' FROM runs ORDER BY id"),
        "1|finished|fail|2\n2|running||0"
    );
    assert_eq!(
        sql("SELECT kind, run FROM events WHERE node = 'a' ORDER BY number"),
        "arrived|\nfailed|1\ntested|1"
    );
    assert_eq!(sql("SELECT number, who, act, subject FROM audit"), "1||drain|a");
}

#[test]
fn a_session_that_others_share_is_laid_on_the_pooler() {
    let server = Postgres::start();
    let Coordinator { store, mut farm, .. } = Coordinator::open(&database(&server.url("postgres")));
    // What a pooler's next client meets, raised where the store's own statements run.
    server.sql(
        "postgres",
        "CREATE FUNCTION clash() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN RAISE duplicate_prepared_statement; END';
         CREATE TRIGGER clash BEFORE INSERT ON gpufarm.audit EXECUTE FUNCTION clash()",
    );
    farm.record(
        Timestamp(1),
        Actor::default(),
        &Audited::Drain { node: "a".parse().unwrap(), reason: String::new() },
        vec![],
    );
    let error = store.commit(&farm.take_batch()).unwrap_err();
    assert!(error.to_string().contains("transaction pooling"), "{error}");
}

#[test]
fn a_leader_whose_epoch_is_over_writes_nothing_even_before_it_knows() {
    let server = Postgres::start();
    let Coordinator { store, mut farm, .. } = Coordinator::open(&database(&server.url("postgres")));
    server.sql("postgres", "UPDATE gpufarm.leader SET epoch = epoch + 1");
    assert!(store.epoch().is_ok(), "it still has its lock");

    farm.record(
        Timestamp(1),
        Actor::default(),
        &Audited::Drain { node: "a".parse().unwrap(), reason: String::new() },
        vec![],
    );
    assert!(matches!(store.commit(&farm.take_batch()), Err(Error::Deposed)));
    assert_eq!(server.sql("postgres", "SELECT count(*) FROM gpufarm.state"), "0");
    assert!(open(&database(&server.url("postgres"))).is_empty().unwrap(), "it has let go");
    assert!(matches!(store.runs(None, 1), Err(Error::Deposed)));
}

#[test]
fn a_leader_whose_link_goes_silent_stops_waiting_and_is_replaced() {
    let server = Postgres::start();
    let (url, relay) = (server.url("postgres"), Relay::to(&server.address()));
    let (host, port) = relay.address().split_once(':').unwrap();
    let detour = url.replace(
        &format!(":{}/", server.address().split_once(':').unwrap().1),
        &format!(":{port}/"),
    );
    let store = open(&database(&format!("{detour}&hostaddr={host}")));
    relay.go_silent();
    assert!(matches!(store.commit(&Default::default()), Err(Error::Deposed)));
    assert!(open(&database(&url)).epoch().is_ok() && store.epoch().is_err());
}

#[test]
fn a_writer_that_is_stuck_in_a_transaction_keeps_nobody_from_leading() {
    let server = Postgres::start();
    let location = database(&server.url("postgres"));
    let first = open(&location).epoch().unwrap();
    let stuck =
        server.spawn_sql("postgres", "SELECT FROM gpufarm.leader FOR SHARE; SELECT pg_sleep(1000)");
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("the transaction", || (server.sql("postgres", sleepers) == "1").then_some(()));

    assert!(open(&location).epoch().unwrap() > first);
    stuck.wait().says("terminating connection");
}

#[test]
fn a_newer_schema_is_refused_untouched() {
    let server = Postgres::start();
    let location = database(&server.url("postgres"));
    let epoch = open(&location).epoch().unwrap();
    server.sql("postgres", "INSERT INTO gpufarm.migrations VALUES (1000, now())");
    assert!(matches!(Store::open(&location), Err(Error::Format { .. })));
    assert_eq!(server.sql("postgres", "SELECT epoch FROM gpufarm.leader"), epoch.0.to_string());
}

#[test]
fn only_a_server_that_is_down_is_worth_waiting_for() {
    let mut server = Postgres::start();
    let url = server.url("postgres");
    let (bare, _) = url.split_once('?').unwrap();
    server.sql("postgres", "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
    for (url, complaint) in [
        (url.replace(Postgres::PASSWORD, "wrong-horse"), "password authentication failed"),
        (url.replace(&format!(":{}", Postgres::PASSWORD), ""), "password missing"),
        (format!("{bare}?sslmode=require"), "UnknownIssuer"),
        (format!("{bare}?sslmode=disable"), "no encryption"),
        (format!("{bare}?sslrootcert=/dev/null"), "holds no certificate"),
        (server.url("absent"), "does not exist"),
        (server.url("latin"), "not UTF8"),
    ] {
        let error = Store::open(&database(&url)).err().unwrap();
        assert!(error.to_string().contains(complaint) && !error.may_pass(), "{error}");
        assert!(!error.to_string().contains("horse"), "{error}");
    }
    server.crash();
    assert!(Store::open(&database(&url)).err().unwrap().may_pass());
}

#[test]
fn a_certificate_logs_in_in_place_of_a_password() {
    let server = Postgres::start();
    server.sql(
        "postgres",
        "CREATE ROLE certified LOGIN; GRANT CREATE ON DATABASE postgres TO certified",
    );
    let url = server.url("postgres").replace(&format!("farm:{}", Postgres::PASSWORD), "certified");
    let refusal = Store::open(&database(&url)).err().unwrap();
    assert!(refusal.to_string().contains("certificate"), "{refusal}");
    let [crt, key] = ["client.crt", "client.key"].map(|name| server.file(name));
    let url = format!("{url}&sslcert={}&sslkey={}", crt.display(), key.display());
    assert!(open(&database(&url)).is_empty().unwrap());
}

#[test]
fn of_two_hosts_the_primary_is_used_and_then_its_promoted_replica() {
    let mut primary = Postgres::start();
    let replica = primary.replica();
    let roots = [&primary, &replica].map(|it| std::fs::read(it.file("server.crt")).unwrap());
    std::fs::write(replica.file("both.crt"), roots.concat()).unwrap();
    let location = database(&format!(
        "postgres://farm:{}@{},{}/postgres?sslrootcert={}",
        Postgres::PASSWORD,
        replica.address(),
        primary.address(),
        replica.file("both.crt").display()
    ));
    let (Coordinator { store, .. }, _) = busy_farm(&location);
    let (state, epoch) = (store.load().unwrap(), store.epoch().unwrap());

    primary.crash();
    let error = Store::open(&location).err().unwrap();
    assert!(error.may_pass(), "{error}");
    replica.sql("postgres", "SELECT pg_promote()");
    let store = open(&location);
    assert_eq!(store.load().unwrap(), state);
    assert!(store.epoch().unwrap() > epoch);
}
