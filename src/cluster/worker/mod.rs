//! A process that runs ranges of layers for engines elsewhere.

mod checks;
mod client;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod loaded;
mod store;
mod weights;

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use zenoh::Wait;
use zenoh::liveliness::LivelinessToken;
use zenoh::query::Query;
use zenoh::sample::{Sample, SampleKind};

use self::client::{Handle, Message};
use self::store::Store;
use super::key::Credentials;
use super::link::{fresh_number, greeting};
use super::payloads::{
    self, Answer, CALL, CLIENT, Call, GREETING, RESULT, STEP, VERSION, WORKER, client_of, key_of,
};
use super::session::{self, Session, failed};
use crate::backend::ClusterKey;
use crate::backend::{Device, DeviceChoice};
use crate::error::{Error, Result, ensure, error};
use crate::format::Checkpoint;

const MOST_CLIENTS: usize = 16;
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// How a [`Worker`] runs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// The address to listen on. Any but a loopback address needs a key.
    pub host: String,
    /// 0 takes a free one.
    pub port: u16,
    /// With it, only those who have it can connect, and traffic is encrypted.
    pub key: Option<ClusterKey>,
    /// Answers engines that look for workers on the local network.
    pub discoverable: bool,
    /// Where layers run.
    pub device: DeviceChoice,
    /// CPU threads. By default, one for each physical core.
    pub threads: Option<usize>,
    /// The most bytes to offer an engine. By default, what is free.
    pub memory: Option<u64>,
    /// Local copies of models. Tensors that they have are not sent.
    pub models: Vec<PathBuf>,
    /// Where tensors that were sent are kept. By default, `sconce/worker` in the user's cache folder.
    pub cache: Option<PathBuf>,
    /// A device that finishes no op for so long counts as hung, and its engine is told.
    pub patience: Duration,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 50052,
            key: None,
            discoverable: false,
            device: DeviceChoice::Auto,
            threads: None,
            memory: None,
            models: vec![],
            cache: None,
            patience: Duration::from_secs(8),
        }
    }
}

/// Serves on threads of its own until it is dropped. Engines name it in
/// [`EngineOptions::workers`](crate::EngineOptions::workers).
pub struct Worker {
    address: SocketAddr,
    device: String,
    _presence: LivelinessToken,
    /// Dropping it ends the dispatcher, and that every connection.
    events: Option<Arc<mpsc::SyncSender<Event>>>,
    dispatcher: Option<JoinHandle<()>>,
}

/// A seam for tests, which plant faults in a device.
pub(super) type Opener = Box<dyn Fn(&WorkerOptions) -> Result<Box<dyn Device>> + Send + Sync>;

/// What clients share.
struct Shared {
    options: WorkerOptions,
    open_device: Opener,
    session: Session,
    credentials: Option<Credentials>,
    store: Store,
    copies: Vec<Checkpoint>,
    bandwidth: OnceLock<f64>,
    clients: Mutex<HashMap<u64, Handle>>,
}

/// What needs more than a queue, and so is kept off Zenoh's threads.
enum Event {
    Stranger(u64, Query),
    Overrun(u64),
}

impl Worker {
    /// Checks that the device opens, and starts to listen.
    pub fn start(options: WorkerOptions) -> Result<Self> {
        let open = |options: &WorkerOptions| pollster::block_on(options.device.open(options.threads));
        Self::start_with(options, Box::new(open), VERSION)
    }

    pub(super) fn start_with(
        options: WorkerOptions,
        open_device: Opener,
        version: &'static str,
    ) -> Result<Self> {
        let address = listening_address(&options)?;
        let credentials = Credentials::of(options.key.as_ref())?;
        let store = Store::open(options.cache.clone())?;
        let copies = options.models.iter().map(|path| Checkpoint::open(path)).collect::<Result<_>>()?;
        let device = open_device(&options)?.name();
        let session =
            Session::listener(address, credentials.as_ref(), options.discoverable).map_err(|cause| {
                tracing::debug!("{cause}");
                let cause = std::net::TcpListener::bind(address)
                    .err()
                    .map_or(cause.to_string(), |cause| cause.to_string());
                error!(Io[Address], "cannot listen on {address}: {cause}. Choose another host or port")
            })?;
        let port = session::addresses(&session.info().locators().wait())
            .first()
            .map_or(address.port(), SocketAddr::port);
        let shared = Arc::new(Shared {
            options,
            open_device,
            session,
            credentials,
            store,
            copies,
            bandwidth: Default::default(),
            clients: Default::default(),
        });

        let (events, inbox) = mpsc::sync_channel(256);
        let events = Arc::new(events);
        let presence = shared.declare(&events, version, fresh_number()?).map_err(failed)?;
        let dispatcher = std::thread::spawn(move || shared.dispatch(&inbox));
        Ok(Self {
            address: SocketAddr::new(address.ip(), port),
            device,
            _presence: presence,
            events: Some(events),
            dispatcher: Some(dispatcher),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its device, for people to read.
    pub fn device(&self) -> &str {
        &self.device
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.events = None;
        _ = self.dispatcher.take().map(JoinHandle::join);
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker").field("address", &self.address).finish_non_exhaustive()
    }
}

fn listening_address(options: &WorkerOptions) -> Result<SocketAddr> {
    let host = options.host.trim_matches(['[', ']']);
    let address = (host, options.port).to_socket_addrs().ok().and_then(|addresses| addresses.min());
    let address = address.ok_or_else(|| {
        error!(InvalidRequest, "`{host}` is no address to listen on. Give one such as 0.0.0.0")
    })?;
    ensure!(
        address.ip().is_loopback() || options.key.is_some(),
        InvalidRequest,
        "on {host}, anyone on the network could use this worker and read its traffic. Set SCONCE_CLUSTER_KEY to one long \
         random secret on every machine"
    );
    ensure!(
        !options.discoverable || !address.ip().is_loopback(),
        InvalidRequest[Address],
        "a worker on loopback cannot be found from the network. Let it listen on 0.0.0.0"
    );
    Ok(address)
}

impl Shared {
    fn clients(&self) -> MutexGuard<'_, HashMap<u64, Handle>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Callbacks hold weak references, or the session would keep itself alive.
    fn declare(
        self: &Arc<Self>,
        events: &Arc<mpsc::SyncSender<Event>>,
        version: &'static str,
        number: u64,
    ) -> zenoh::Result<LivelinessToken> {
        let session = &self.session;
        let weak = Arc::downgrade(self);
        let events = Arc::downgrade(events);
        let shared = weak.clone();
        let deliver = move |client: Option<u64>, message: Message| {
            let (Some(client), Some(shared), Some(events)) = (client, shared.upgrade(), events.upgrade())
            else {
                return;
            };
            let event = match (shared.clients().get(&client), message) {
                (Some(handle), message) => (!handle.send(message)).then_some(Event::Overrun(client)),
                (None, Message::Call(query)) => Some(Event::Stranger(client, query)),
                (None, _) => None,
            };
            if let Some(event) = event {
                _ = events.try_send(event);
            }
        };
        let steps = deliver.clone();
        let departures = deliver.clone();
        let on_call = move |query: Query| deliver(client_of(query.key_expr()), Message::Call(query));
        session.declare_queryable(format!("{CALL}/*")).callback(on_call).background().wait()?;
        let on_step = move |sample: Sample| {
            steps(client_of(sample.key_expr()), Message::Step(sample.payload().clone()))
        };
        session.declare_subscriber(format!("{STEP}/*")).callback(on_step).background().wait()?;
        let on_token = move |token: Sample| {
            departures(
                client_of(token.key_expr()).filter(|_| token.kind() == SampleKind::Delete),
                Message::Gone,
            );
        };
        session
            .liveliness()
            .declare_subscriber(format!("{CLIENT}/*"))
            .callback(on_token)
            .background()
            .wait()?;
        let on_greeting = move |query: Query| {
            let (Some(shared), Some(challenge)) = (weak.upgrade(), query.payload()) else { return };
            _ = query
                .reply(
                    GREETING,
                    greeting(version, number, &challenge.to_bytes(), shared.credentials.as_ref()),
                )
                .wait();
        };
        session.declare_queryable(GREETING).callback(on_greeting).background().wait()?;
        session.liveliness().declare_token(WORKER).wait()
    }

    /// Admits clients, and evicts those whose device hangs.
    fn dispatch(self: Arc<Self>, events: &mpsc::Receiver<Event>) {
        loop {
            match events.recv_timeout(WATCH_INTERVAL) {
                Ok(Event::Stranger(client, query)) => self.admit(client, query),
                Ok(Event::Overrun(client)) => {
                    self.evict(client, error!(Device, "too many steps are waiting. Report this"))
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.clients().clear(),
            }
            let patience = self.options.patience;
            let hung: Vec<_> = self
                .clients()
                .iter()
                .filter(|(_, handle)| handle.is_stuck(patience))
                .map(|(&client, _)| client)
                .collect();
            for client in hung {
                let cause = error!(
                    Device,
                    "its device has finished nothing for {patience:?}. Restart it; or if it is merely slow, use a smaller micro-batch or raise its patience"
                );
                self.evict(client, cause);
            }
        }
    }

    fn admit(self: &Arc<Self>, client: u64, query: Query) {
        let admitted = (|| {
            let call = payloads::decode(query.payload().unwrap_or(&Default::default()))?;
            ensure!(
                matches!(call, Call::Join { .. }),
                Device,
                "it no longer holds these layers. Load the model again"
            );
            let mut clients = self.clients();
            ensure!(
                clients.len() < MOST_CLIENTS,
                Device,
                "it already serves {MOST_CLIENTS} engines. Stop one"
            );
            clients.insert(client, Handle::spawn(self.clone(), client, query.clone())?);
            Ok(())
        })();
        if let Err(error) = admitted {
            reply(&query, Err::<(), _>(error));
        }
    }

    /// Ends a connection, and tells its engine why.
    fn evict(&self, client: u64, cause: Error) {
        let handle = self.clients().remove(&client);
        if handle.is_some() {
            tracing::warn!("an engine's layers are dropped: {cause}");
            _ = self
                .session
                .publish(key_of(RESULT, client), payloads::encode(&Answer::<()>::Err(cause.into())));
        }
    }
}

fn reply(query: &Query, answer: Result<impl serde::Serialize>) {
    let payload = payloads::encode(&answer.map_err(payloads::Failure::from));
    _ = query.reply(query.key_expr().clone(), payload).express(true).wait();
}
