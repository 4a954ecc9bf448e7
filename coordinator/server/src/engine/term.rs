//! A coordinator's turn as the leader. On sled there is one, which lasts as long as the process.

use std::sync::Arc;
use std::time::Duration;

use gpufarm_core::Policy;
use gpufarm_core::{Farm, FleetSnapshot, Records, Settings};
use gpufarm_model::Selection;
use gpufarm_store::{Location, Store};

use crate::engine::Engine;
use crate::reader::Reader;
use crate::tasks::maintenance::Maintenance;
use crate::{Config, Error, now, stopped};

/// How often a standby asks whether it may lead.
const STANDBY_PAUSE: Duration = Duration::from_millis(500);

/// A store that this process may write, and what was in it.
pub(crate) struct LoadedStore {
    store: Arc<Store>,
    pub records: Records,
}

impl LoadedStore {
    async fn take(location: Location) -> gpufarm_store::Result<Self> {
        let open = tokio::task::spawn_blocking(move || {
            let store = Arc::new(Store::open(&location)?);
            Ok(Self { records: store.load_upgraded()?, store })
        });
        open.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

/// A coordinator's claim on its store.
pub struct LeaderElection {
    location: Location,
    first_answer: Option<gpufarm_store::Result<LoadedStore>>,
}

impl LeaderElection {
    /// Fails at once for what no waiting would cure, such as a wrong password.
    pub async fn declare(location: Location) -> gpufarm_store::Result<Self> {
        match LoadedStore::take(location.clone()).await {
            Err(error) if !error.may_pass() => Err(error),
            answer => Ok(Self { location, first_answer: Some(answer) }),
        }
    }

    /// Returns once this coordinator leads. A database that refuses it may do so by a slip that is
    /// soon mended, so only a later version's format makes it give up.
    pub(crate) async fn win(&mut self) -> gpufarm_store::Result<LoadedStore> {
        let mut told = String::new();
        loop {
            let answer = match self.first_answer.take() {
                Some(answer) => answer,
                None => {
                    tokio::time::sleep(STANDBY_PAUSE).await;
                    LoadedStore::take(self.location.clone()).await
                }
            };
            let why = match answer {
                Ok(_) | Err(gpufarm_store::Error::Format { .. }) => return answer,
                Err(error) => error.to_string(),
            };
            if why != told {
                tracing::info!("standing by: {why}");
                told = why;
            }
        }
    }

    /// Whether a term that has failed may be followed by another.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.location, Location::Database(_))
    }
}

/// What the services work with.
#[derive(Clone)]
pub(crate) struct Term {
    pub engine: Engine,
    pub reader: Reader,
    pub maintenance: Maintenance,
}

impl Term {
    /// Returns the term, and a future that keeps it going and says why it has ended.
    pub fn begin(
        LoadedStore { store, records }: LoadedStore,
        config: &Config,
    ) -> Result<(Self, impl Future<Output = Error> + use<>), Error> {
        let settings = settings(config)?;
        let mut fleet = FleetSnapshot::default();
        fleet.apply(&records);
        let farm = Farm::restore(settings.clone(), records, now(), fastrand::u64(..));
        let (engine, running) = Engine::start(farm, fleet, store.clone(), config.access.clone());
        let reader = Reader::new(store, settings, &engine);
        let maintenance = Maintenance::new(engine.clone(), reader.clone());
        let pruning = maintenance.clone().prune_by_age(config.retention);
        let automation = config.automation.clone().run(engine.clone(), reader.clone());
        let ended = async move {
            tokio::select! {
                error = running => error,
                never = pruning => match never {},
                never = automation => match never {},
            }
        };
        Ok((Self { engine, reader, maintenance }, ended))
    }
}

fn settings(config: &Config) -> Result<Settings, Error> {
    let default = Selection::default();
    let quick = default.read_profile(config.profiles).map_err(stopped)?;
    let quick = default.cases(quick.as_ref(), &config.catalogue).map_err(stopped)?;
    let policy = Policy {
        required: quick.into_iter().map(|case| case.name).collect(),
        freshness: config.freshness,
        severities: config.severities.clone(),
        wording: gpufarm_report::wording::ENGLISH,
    };
    Ok(Settings {
        catalogue: config.catalogue.clone(),
        profiles: config.profiles,
        lease: config.lease,
        policy,
    })
}
