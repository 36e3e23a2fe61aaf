//! Devices on other machines, which pass a batch on among themselves. The cluster has the only ones.

use crate::Result;
use crate::graph::{Batch, Subgraph};

/// The way to a device's stage. It takes any number of batches before the first has finished.
pub(crate) trait Router {
    fn address(&self) -> Address;

    /// Lets it send its outputs straight to the next stage.
    fn forward_to(&self, next: Address) -> Result<()>;

    /// Starts a batch on this stage and those that it forwards to, a subgraph each. The last gives the result.
    fn send(&self, batch: &Batch, inputs: Vec<Vec<f32>>, route: Vec<Subgraph>) -> Result<()>;

    /// Takes in the news of all the engine's workers, after waiting for some if asked to. Fails if any has been lost.
    fn poll(&self, wait: bool) -> Result<()>;

    /// The oldest result in the news so far.
    fn take_result(&self) -> Option<Vec<Vec<f32>>>;
}

/// A stage on another machine.
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only workers have one"))]
pub(crate) struct Address {
    /// `HOST:PORT`, which may mean another process from another machine.
    pub name: String,
    pub worker: u64,
    pub client: u64,
}

/// The workers to connect to. The fields are those of [`crate::EngineOptions`].
#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "for the cluster"))]
pub(crate) struct Workers<'a> {
    pub names: &'a [String],
    pub key: Option<&'a ClusterKey>,
    pub skip_missing: bool,
    /// Whether each must prove its kernels.
    pub self_test: bool,
}

/// The secret that the machines of a cluster share. It should be long and random: whoever can connect to a worker
/// can try guesses at it.
#[derive(Clone)]
pub struct ClusterKey(
    #[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "for workers"))] String,
);

impl ClusterKey {
    /// `None` for an empty text, which would protect nothing.
    pub fn new(secret: &str) -> Option<Self> {
        Some(secret.trim()).filter(|secret| !secret.is_empty()).map(|secret| Self(secret.into()))
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn secret(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl std::fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ClusterKey").finish_non_exhaustive()
    }
}
