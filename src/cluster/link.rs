//! A connection to one worker, from an engine or from the worker before it.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};

use zenoh::Wait;
use zenoh::sample::SampleKind;

use super::key::Credentials;
use super::payloads::{GREETING, VERSION, WORKER};
use super::session::{OPENING, Session, failed};
use crate::error::{Result, ensure, error};

pub(super) struct Link {
    pub session: Session,
    /// Tells this run of the worker from any other.
    pub worker: u64,
}

impl Link {
    /// `on_loss` is called when the worker has gone, or has fallen silent.
    pub fn open(
        name: &str,
        credentials: Option<&Credentials>,
        on_loss: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let address = reach(name)?;
        let session = Session::client(address, credentials).map_err(|cause| {
            tracing::debug!("{name}: {cause}");
            let key = if credentials.is_some() { "has another key or none" } else { "needs a key" };
            error!(
                Device,
                "it refused a session. It {key}; or it is paused, is stopping or is no Sconce worker. Set the same SCONCE_CLUSTER_KEY on every machine")
        })?;
        let watch = session.liveliness().declare_subscriber(WORKER).history(true).callback(move |token| {
            if token.kind() == SampleKind::Delete {
                on_loss();
            }
        });
        watch.background().wait().map_err(failed)?;
        Ok(Self { worker: greet(&session, credentials)?, session })
    }
}

/// The first of a name's addresses where something listens. Zenoh does not say why it could not connect.
fn reach(name: &str) -> Result<SocketAddr> {
    let addresses = name.to_socket_addrs().map_err(|cause| {
        let is_well_formed = name.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        match is_well_formed {
            true => error!(Device, "its host cannot be found ({cause}). Check the name"),
            false => error!(InvalidRequest, "this is no address. Write it as HOST:PORT"),
        }
    })?;
    let mut last = String::new();
    for address in addresses {
        match TcpStream::connect_timeout(&address, OPENING) {
            Ok(_) => return Ok(address),
            Err(cause) => last = cause.to_string(),
        }
    }
    Err(error!(
        Device,
        "it cannot be reached ({last}). Start a worker there, which listens beyond loopback if it is another machine"
    ))
}

/// What a worker answers to `challenge`.
pub(super) fn greeting(
    version: &str,
    worker: u64,
    challenge: &[u8],
    credentials: Option<&Credentials>,
) -> Vec<u8> {
    let proof = credentials.map(|credentials| credentials.answer(challenge)).unwrap_or_default();
    [version.as_bytes(), b"\n", &worker.to_le_bytes(), &proof].concat()
}

fn greet(session: &Session, credentials: Option<&Credentials>) -> Result<u64> {
    let challenge = [fresh_number()?, fresh_number()?].map(u64::to_le_bytes).concat();
    let replies = session.get(GREETING).payload(challenge.clone()).timeout(OPENING).wait().map_err(failed)?;
    let reply = replies.recv().ok().and_then(|reply| reply.into_result().ok());
    let reply = reply
        .ok_or_else(|| error!(Device, "it does not answer as a Sconce worker does. Check the address"))?;
    let reply = reply.payload().to_bytes();
    let mut parts = reply.splitn(2, |&byte| byte == b'\n');
    ensure_same_version(&String::from_utf8_lossy(parts.next().unwrap_or_default()))?;
    let worker = parts.next().and_then(<[u8]>::first_chunk).map_or(0, |&bytes| u64::from_le_bytes(bytes));
    ensure!(
        reply == greeting(VERSION, worker, &challenge, credentials),
        Device,
        "it cannot prove that it has the cluster's key. Check the address, and the network"
    );
    Ok(worker)
}

pub(super) fn ensure_same_version(other: &str) -> Result<()> {
    let other: String = other.chars().filter(|letter| !letter.is_control()).take(80).collect();
    ensure!(
        other == VERSION,
        Unsupported,
        "{other} cannot work with {VERSION}. Install one version on every machine"
    );
    Ok(())
}

pub(super) fn fresh_number() -> Result<u64> {
    getrandom::u64()
        .map_err(|cause| error!(Io, "the system gives no random numbers ({cause}). Check its set-up"))
}
