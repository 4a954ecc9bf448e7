//! The thread that steps the scheduler. It takes all the commands that are waiting, and hands what
//! they changed to the `committer` as one batch, with the effects that must wait for it.

pub(crate) mod committer;
pub(crate) mod log;
pub(crate) mod sessions;
pub(crate) mod term;

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use gpufarm_core::access::{Change, Registry};
use gpufarm_core::{Batch, Effects, Event, Farm, FleetSnapshot};
use gpufarm_model::{Actor, Audited, Denial, Hello, NodeName, Refusal, RunId, Timestamp, Wait};
use gpufarm_report::web::metrics::Commits;
use gpufarm_report::wording;
use gpufarm_store::Store;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use crate::access::AccessControl;
use crate::access::gate::denied;
use crate::engine::committer::{Committer, Held, Progress};
use crate::engine::sessions::{ConnectedNodes, Session, SessionId, Sessions};
use crate::transport::framing::Permit;
use crate::{Error, now, stopped};

/// When this is full, the agents' streams wait, and their spools hold what they have.
const QUEUE: usize = 256;
const TICK: Duration = Duration::from_millis(250);

/// Why a hello was turned away.
pub enum AttachError {
    /// The agent with this session has the name. The hello comes back, to be tried again.
    DuplicateName(Session, Box<Hello>),
    NoCatalogue,
}

enum Command {
    Attach {
        hello: Box<Hello>,
        session: Session,
        /// A namesake's session that has shown no sign of life.
        displaces: Option<SessionId>,
        reply: oneshot::Sender<Result<(), AttachError>>,
    },
    /// Dropped if the session has been superseded.
    FromAgent(NodeName, SessionId, Event, Permit),
    /// With an actor, it goes into the audit log.
    Request(Option<Actor>, Event, oneshot::Sender<Result<Effects, Refusal>>),
    Explain(RunId, oneshot::Sender<Vec<Wait>>),
    Amend(Actor, Box<Draft>, oneshot::Sender<Result<(), Denial>>),
}

type Draft = dyn FnOnce(&Registry, Timestamp) -> Result<Option<Change>, Denial> + Send;

/// The services' handle on the engine.
#[derive(Clone)]
pub struct Engine {
    commands: mpsc::Sender<Command>,
    pub commits: Commits,
    pub fleet: Arc<RwLock<FleetSnapshot>>,
    pub progress: watch::Receiver<Progress>,
    pub connected: ConnectedNodes,
}

impl Engine {
    /// Returns the handle, and a future that keeps time for the engine and ends if it does.
    pub fn start(
        farm: Farm,
        fleet: FleetSnapshot,
        store: Arc<Store>,
        access: AccessControl,
    ) -> (Self, impl Future<Output = Error>) {
        let (commands, queue) = mpsc::channel(QUEUE);
        let (batches, work) = sync_channel(0);
        let (commits, progress, slow_sessions) = Default::default();
        let committer =
            Committer { store, fleet: Arc::new(fleet.into()), commits, progress, slow_sessions };
        let core = Core {
            farm,
            access,
            sessions: Sessions::default(),
            held: Vec::new(),
            slow_sessions: committer.slow_sessions.clone(),
        };
        let engine = Self {
            commands,
            commits: committer.commits.clone(),
            fleet: committer.fleet.clone(),
            progress: committer.progress.subscribe(),
            connected: core.sessions.connected.clone(),
        };
        let (report, ended) = oneshot::channel();
        std::thread::spawn(move || report.send(committer.run(work)));
        std::thread::spawn(move || core.run(queue, &batches));

        let clock = engine.clone();
        let running = async move {
            while clock.request(Event::Tick).await.is_ok() {
                tokio::time::sleep(TICK).await;
            }
            match ended.await {
                Ok(Err(error)) => error.into(),
                Ok(Ok(())) | Err(_) => stopped("its engine panicked"),
            }
        };
        (engine, running)
    }

    /// The commands that wait for the scheduler.
    pub fn queue_depth(&self) -> usize {
        QUEUE - self.commands.capacity()
    }

    /// Answers once the event, and all before it, is on disk.
    pub async fn request(&self, event: Event) -> Result<Effects, Status> {
        self.ask(|reply| Command::Request(None, event, reply)).await?.map_err(refused)
    }

    /// Like [`Self::request`], for an event that somebody asked for. It is committed with its audit entry.
    pub async fn act(&self, actor: Actor, event: Event) -> Result<Effects, Status> {
        self.ask(|reply| Command::Request(Some(actor), event, reply)).await?.map_err(refused)
    }

    /// Commits the change that `draft` makes, if any, with its audit entry.
    pub async fn amend(
        &self,
        actor: Actor,
        draft: impl FnOnce(&Registry, Timestamp) -> Result<Option<Change>, Denial> + Send + 'static,
    ) -> Result<(), Status> {
        self.ask(|reply| Command::Amend(actor, Box::new(draft), reply)).await?.map_err(denied)
    }

    /// Commits an audit entry for what changes nothing here.
    pub async fn record(&self, actor: Actor, audited: Audited) -> Result<(), Status> {
        self.amend(actor, |_, _| Ok(Some(Change { audited, credentials: Vec::new() }))).await
    }

    /// Why nodes are not at work on the run.
    pub async fn waits(&self, run: RunId) -> Result<Vec<Wait>, Status> {
        self.ask(|reply| Command::Explain(run, reply)).await
    }

    pub async fn attach(
        &self,
        hello: Box<Hello>,
        session: Session,
        displaces: Option<SessionId>,
    ) -> Result<Result<(), AttachError>, Status> {
        self.ask(|reply| Command::Attach { hello, session, displaces, reply }).await
    }

    pub async fn tell(
        &self,
        node: &NodeName,
        session: SessionId,
        event: Event,
        share: Permit,
    ) -> Result<(), Status> {
        self.commands
            .send(Command::FromAgent(node.clone(), session, event, share))
            .await
            .map_err(|_| stopping())
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())
    }
}

pub fn refused(refusal: Refusal) -> Status {
    match refusal {
        Refusal::QueueFull(_) => Status::resource_exhausted(wording::refusal(&refusal)),
        _ => Status::invalid_argument(wording::refusal(&refusal)),
    }
}

pub fn stopping() -> Status {
    Status::unavailable("the coordinator is stopping")
}

struct Core {
    farm: Farm,
    access: AccessControl,
    sessions: Sessions,
    held: Vec<Held>,
    slow_sessions: Arc<Mutex<Vec<(NodeName, SessionId)>>>,
}

impl Core {
    /// Ends with the last handle, or with the committer.
    fn run(mut self, mut queue: mpsc::Receiver<Command>, batches: &SyncSender<(Batch, Vec<Held>)>) {
        let mut commands = Vec::new();
        loop {
            if self.farm.is_behind() {
                self.step(Event::Tick).ok();
                commands.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE));
            } else if queue.blocking_recv_many(&mut commands, QUEUE) == 0 {
                return;
            }
            let slow_sessions = std::mem::take(&mut *self.slow_sessions.lock());
            for (node, id) in slow_sessions {
                self.obey(Command::FromAgent(node.clone(), id, Event::Disconnected(node), None));
            }
            commands.drain(..).for_each(|command| self.obey(command));
            if batches.send((self.farm.take_batch(), std::mem::take(&mut self.held))).is_err() {
                return;
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Attach { hello, session, displaces, reply } => {
                let holder = self.sessions.of(&session.node);
                let namesake =
                    holder.filter(|h| h.instance != session.instance && Some(h.id) != displaces);
                if let Some(namesake) = namesake.cloned() {
                    return self.reply(reply, Err(AttachError::DuplicateName(namesake, hello)));
                }
                if self.farm.lacks_catalogue_for(&hello) {
                    return self.reply(reply, Err(AttachError::NoCatalogue));
                }
                self.sessions.insert(session);
                self.step(Event::Connected(hello)).ok();
                self.reply(reply, Ok(()));
            }
            Command::FromAgent(node, session, event, _share)
                if self.sessions.is_current(&node, session) =>
            {
                if matches!(event, Event::Disconnected(_) | Event::FellSilent(_)) {
                    self.sessions.remove(&node);
                }
                self.step(event).ok();
            }
            Command::FromAgent(..) => {}
            Command::Request(actor, event, reply) => {
                let answer = self.step_for(actor, event);
                self.reply(reply, answer);
            }
            Command::Explain(run, reply) => _ = reply.send(self.farm.waits(run)),
            Command::Amend(actor, draft, reply) => {
                let drafted = draft(&self.access.registry(), now());
                if let Ok(Some(Change { audited, credentials })) = drafted.clone() {
                    self.access.apply(credentials.clone());
                    self.farm.record(now(), actor, &audited, credentials);
                }
                self.reply(reply, drafted.map(drop));
            }
        }
    }

    fn step(&mut self, event: Event) -> Result<Effects, Refusal> {
        self.step_for(None, event)
    }

    fn step_for(&mut self, actor: Option<Actor>, event: Event) -> Result<Effects, Refusal> {
        let _span = tracing::debug_span!("step", event = event.name()).entered();
        let mut effects = match actor {
            Some(actor) => self.farm.act(now(), actor, event)?,
            None => self.farm.step(now(), event)?,
        };
        for (node, order) in effects.orders.drain(..) {
            if let Some(session) = self.sessions.of(&node) {
                self.held.push(Held::Order(node, session.id, session.orders.clone(), order));
            }
        }
        Ok(effects)
    }

    fn reply<T: Send + 'static>(&mut self, reply: oneshot::Sender<T>, answer: T) {
        self.held.push(Held::Reply(Box::new(move || drop(reply.send(answer)))));
    }
}
