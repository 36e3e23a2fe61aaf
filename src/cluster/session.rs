//! Zenoh's sessions, as the cluster sets them up.

use std::net::SocketAddr;
use std::ops::Deref;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use zenoh::config::WhatAmI;
use zenoh::qos::CongestionControl;
use zenoh::{Config, Wait};

use super::key::Credentials;
use crate::error::{Error, Result, error};

/// An environment variable and its value, which a process must have from its start to use a [`ClusterKey`](crate::ClusterKey).
///
/// Zenoh's TLS link reads and writes one stream from two threads without a lock, which now and then breaks a
/// connection. This setting, for which Zenoh has no other interface, puts both on one thread.
pub const CLUSTER_ENVIRONMENT: (&str, &str) =
    ("ZENOH_RUNTIME", "(rx: (worker_threads: 1), tx: (handover: rx))");

/// A peer that is silent for so long counts as lost.
const LEASE_MS: u64 = 5000;
/// Over TLS, the end of a message that outgrew the socket's buffer waits for the next write. These are such writes.
const KEEP_ALIVE_WITH_TLS_MS: u64 = 20;
pub(super) const OPENING: Duration = Duration::from_secs(4);
/// Closing first waits out an attempt to reconnect, which must not hold up the news that a worker is lost.
const CLOSING: Duration = Duration::from_secs(1);
/// Not Zenoh's own port, so that other users of it on the network are left alone.
const DISCOVERY_GROUP: &str = "224.0.0.224:7456";
const DISCOVERY_TIME: Duration = Duration::from_secs(2);

pub(super) struct Session(zenoh::Session);

impl Session {
    /// Connects to one worker, and to nothing else.
    pub fn client(address: SocketAddr, credentials: Option<&Credentials>) -> zenoh::Result<Self> {
        let mut settings = settings(credentials, false);
        settings["mode"] = "client".into();
        settings["connect"] = json!({ "endpoints": [endpoint(address, credentials)] });
        Self::open(&settings)
    }

    pub fn listener(
        address: SocketAddr,
        credentials: Option<&Credentials>,
        discoverable: bool,
    ) -> zenoh::Result<Self> {
        let mut settings = settings(credentials, discoverable);
        settings["listen"] = json!({ "endpoints": [endpoint(address, credentials)] });
        Self::open(&settings)
    }

    fn open(settings: &Value) -> zenoh::Result<Self> {
        let config = Config::from_json5(&settings.to_string())?;
        outside_any_runtime(|| zenoh::open(config).wait()).map(Self)
    }

    /// Sent at once, and never dropped for want of room.
    pub fn publish(&self, key: String, payload: Vec<u8>) -> Result<()> {
        self.put(key, payload)
            .express(true)
            .congestion_control(CongestionControl::Block)
            .wait()
            .map_err(failed)
    }
}

impl Deref for Session {
    type Target = zenoh::Session;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let session = self.0.clone();
        let (done, closed) = std::sync::mpsc::channel();
        std::thread::spawn(move || _ = done.send(session.close().wait()));
        _ = closed.recv_timeout(CLOSING);
    }
}

/// Zenoh panics if it must wait on a thread of a single-threaded tokio runtime, where an engine may well run.
fn outside_any_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub(super) fn failed(cause: zenoh::Error) -> Error {
    error!(Device, "the connection failed ({cause}). Check the network")
}

fn endpoint(address: SocketAddr, credentials: Option<&Credentials>) -> String {
    format!("{}/{address}", if credentials.is_some() { "tls" } else { "tcp" })
}

/// A session connects only where it is told to.
fn settings(credentials: Option<&Credentials>, multicast: bool) -> Value {
    let opening = OPENING.as_millis() as u64;
    let mut settings = json!({
        "mode": "peer",
        "scouting": {
            "multicast": { "enabled": multicast, "address": DISCOVERY_GROUP, "autoconnect": [] },
            "gossip": { "enabled": false },
            "delay": 0,
        },
        "transport": {
            "unicast": { "open_timeout": opening, "accept_timeout": opening, "max_sessions": 256 },
            "link": { "tx": { "lease": LEASE_MS, "keep_alive": 5, "queue": { "size": { "data": 8 } } } },
        },
    });
    if let Some(credentials) = credentials {
        settings["transport"]["link"]["tls"] = credentials.tls.clone();
        settings["transport"]["link"]["tx"]["keep_alive"] = (LEASE_MS / KEEP_ALIVE_WITH_TLS_MS).into();
    }
    settings
}

/// The `HOST:PORT`s that a peer's locators name.
pub(super) fn addresses(locators: &[zenoh::config::Locator]) -> Vec<SocketAddr> {
    let mut addresses: Vec<SocketAddr> =
        locators.iter().filter_map(|locator| locator.address().as_str().parse().ok()).collect();
    addresses.sort_by_key(|address| (address.ip().is_loopback(), *address));
    addresses
}

/// The addresses of each discoverable worker on the local network, in a stable order.
pub(super) fn discover() -> Result<Vec<Vec<SocketAddr>>> {
    let mut found = outside_any_runtime(|| {
        let config = Config::from_json5(&settings(None, true).to_string())?;
        let scout = zenoh::scout(WhatAmI::Peer, config).wait()?;
        let deadline = Instant::now() + DISCOVERY_TIME;
        let hellos = std::iter::from_fn(|| scout.recv_deadline(deadline).ok().flatten());
        zenoh::Result::Ok(hellos.map(|hello| addresses(hello.locators())).collect::<Vec<_>>())
    })
    .map_err(|cause| error!(Device[Workers], "workers cannot be looked for ({cause}). Name them"))?;
    found.sort();
    found.dedup();
    Ok(found)
}
