//! Posts to the site's webhook when a node goes bad, recovers, or loses its agent.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use gpufarm_core::Event;
use gpufarm_core::verdict::alerts::Told;
use gpufarm_core::verdict::health::Detail;
use gpufarm_model::{AlertKind, NodeFilter, NodeHealth, format_duration};
use gpufarm_report::alerts;
use tokio::time::sleep;
use tonic::Status;
use ureq::http::Uri;
use ureq::tls::{Certificate, TlsConfig};

use crate::engine::Engine;
use crate::now;
use crate::reader::Reader;

const DEADLINE: Duration = Duration::from_secs(15);
/// Slack takes one message a second.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);
const NODES_PER_MESSAGE: usize = 50;
/// An agent counts as away after so many leases, which a restart does not take.
const LEASES_TO_BE_AWAY: u32 = 4;

/// Its URL is a secret, as Slack's are, so no message shows it.
#[derive(Clone)]
pub struct Webhook(Uri);

impl FromStr for Webhook {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        url.trim()
            .parse()
            .ok()
            .filter(is_web)
            .map(Self)
            .ok_or("give a whole URL that begins with https://")
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[webhook]")
    }
}

struct Change {
    health: NodeHealth,
    alerts: Vec<AlertKind>,
    told: Told,
}

/// A node counts as told once its message has been taken, so each is sent until then, across restarts.
pub async fn keep_posting(webhook: Webhook, engine: Engine, reader: Reader) -> Infallible {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder().root_certs(roots.into()).build();
    let client = ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(DEADLINE));
    let client = ureq::Agent::from(client.max_redirects(0).build());
    let (began, mut pause) = (Instant::now(), MIN_PAUSE);
    loop {
        let judging = Instant::now();
        // It fails only as the term ends.
        let changes = changes(&reader, began.elapsed()).await.unwrap_or_default();
        let judging = judging.elapsed();
        let alerts = changes.iter().flat_map(|it| it.alerts.iter().map(|&kind| (kind, &it.health)));
        let posted = match alerts::message(&Vec::from_iter(alerts), now()) {
            Some(body) => post(client.clone(), webhook.0.clone(), body).await,
            None => Ok(()),
        };
        match posted {
            Ok(()) => {
                pause = MIN_PAUSE;
                for Change { health, told, .. } in changes {
                    engine.request(Event::Alerted(health.name, told)).await.ok();
                }
            }
            Err(why) => {
                pause = MAX_PAUSE.min(pause * 2);
                tracing::warn!(
                    "the webhook failed ({why}); trying again in {}",
                    format_duration(pause)
                );
            }
        }
        // Judging the fleet takes a twentieth of a core at most.
        sleep(pause.max(judging * 20)).await;
    }
}

async fn changes(reader: &Reader, uptime: Duration) -> Result<Vec<Change>, Status> {
    let (mut pages, mut changes) = (reader.nodes(NodeFilter::default())?, Vec::new());
    while let Some(page) = pages.next().await?.filter(|_| changes.len() < NODES_PER_MESSAGE) {
        for (facts, health) in
            page.iter().zip(reader.health(&*reader.knowledge()?, &page, Detail::Brief))
        {
            let absence =
                health.last_seen.map(|at| now().since(at).min(uptime)).unwrap_or_default();
            let is_missed = facts.record.has_lasting_agent() && health.hold.is_none();
            let is_away = match health.connected {
                true => Some(false),
                false => {
                    (is_missed && absence >= reader.lease() * LEASES_TO_BE_AWAY).then_some(true)
                }
            };
            let (before, told) = (&facts.record.told, facts.record.told.next(&health, is_away));
            if told != *before {
                changes.push(Change { alerts: before.alerts(&told), health, told });
            }
        }
    }
    changes.truncate(NODES_PER_MESSAGE);
    Ok(changes)
}

async fn post(client: ureq::Agent, url: Uri, body: String) -> Result<(), String> {
    let send = move || client.post(url).content_type("application/json").send(body);
    match tokio::task::spawn_blocking(send).await.map_err(|error| error.to_string())? {
        Ok(answer) if answer.status().is_success() => Ok(()),
        Ok(answer) => Err(answer.status().to_string()),
        Err(ureq::Error::BadUri(_)) => Err("its URL is not valid".into()),
        Err(error) => Err(error.to_string()),
    }
}
