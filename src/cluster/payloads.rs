//! What engines and workers say to each other, and under which keys. Payloads are postcard, but for the greeting.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zenoh::bytes::ZBytes;

use super::manifest::Manifest;
use crate::backend::Address;
use crate::error::{Error, ErrorKind, Result, error};
use crate::graph::{Batch, Capacity, Graph, Place, Subgraph};

/// Both sides must build the same graph, so releases must be equal. The protocol's number changes with any payload.
pub(super) const VERSION: &str = concat!("sconce ", env!("CARGO_PKG_VERSION"), " (protocol 2)");

/// A query with a challenge. In every version, the reply starts with the version and a newline.
pub(super) const GREETING: &str = "sconce/greeting";
/// The worker's liveliness token.
pub(super) const WORKER: &str = "sconce/worker";
// These are followed by a client's number.
/// An engine's liveliness token.
pub(super) const CLIENT: &str = "sconce/client";
/// Queries with a [`Call`].
pub(super) const CALL: &str = "sconce/call";
/// Publications of a [`Step`].
pub(super) const STEP: &str = "sconce/step";
/// Publications of the values that a step gave, or of a connection's failure, as an [`Answer`].
pub(super) const RESULT: &str = "sconce/result";

/// Of a tensor, in one call.
pub(super) const CHUNK_BYTES: usize = 16 << 20;

/// Each is answered with an [`Answer`] of the type that is named.
#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// Opens the device: [`Traits`].
    Join { version: String },
    /// Bytes a second: `f64`.
    Bandwidth,
    /// Gives the indices of the tensors that must be sent: `Vec<usize>`.
    Offer(Manifest),
    /// The next bytes of a tensor: `()`.
    Chunk { tensor: usize, bytes: ByteBuf },
    /// [`Traits`] again, which differ if the self-test replaced the device.
    Load(Load),
    /// Connects to the worker that steps go on to: `()`.
    Forward(Address),
    /// `ByteBuf`.
    Save(Place),
    /// `()`.
    Restore(Place, ByteBuf),
    /// `Vec<String>`.
    Kernels(Batch, usize),
    /// `Counters`.
    Counters,
    /// Frees the device, and then answers: `()`.
    Leave,
}

/// What a worker's device is.
#[derive(Serialize, Deserialize)]
pub(super) struct Traits {
    pub name: String,
    pub details: String,
    pub free_memory: Option<u64>,
    pub value_limit: u64,
    pub rounds_inputs: bool,
    pub rounds_to_halves: bool,
    pub further_token_counts: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Load {
    /// The output head is the layer after the last.
    pub layers: std::ops::Range<usize>,
    pub capacity: Capacity,
    /// Whether keys, and values, are stored as Q8_0.
    pub quantized_cache: [bool; 2],
    pub self_test: bool,
    /// See [`fingerprint`].
    pub fingerprint: [u8; 32],
}

/// A batch on its way. The receiver runs the first subgraph, and sends the rest on with what that gave.
#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    pub batch: Batch,
    pub inputs: Vec<Vec<f32>>,
    pub route: Vec<Subgraph>,
}

pub(super) type Answer<T> = Result<T, Failure>;

#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    is_out_of_memory: bool,
    message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { is_out_of_memory: error.kind() == ErrorKind::OutOfMemory, message: error.to_string() }
    }
}

impl Failure {
    pub fn into_error(self) -> Error {
        Error::new(
            if self.is_out_of_memory { ErrorKind::OutOfMemory } else { ErrorKind::Device },
            self.message,
        )
    }
}

pub(super) fn key_of(prefix: &str, client: u64) -> String {
    format!("{prefix}/{client}")
}

pub(super) fn client_of(key: &str) -> Option<u64> {
    key.rsplit_once('/')?.1.parse().ok()
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("payloads hold nothing that postcard lacks")
}

pub(super) fn decode<T: DeserializeOwned>(payload: &ZBytes) -> Result<T> {
    postcard::from_bytes(&payload.to_bytes())
        .map_err(|cause| error!(Device, "a message cannot be read ({cause}). Run {VERSION} on every machine"))
}

/// Steps name nodes and values by number, so both sides must have numbered them alike.
pub(super) fn fingerprint(graph: &Graph) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    for node in &graph.nodes {
        let words =
            format!("{} {:?} {:?} {:?}", node.op, node.op.inputs(), node.output, graph.shape(node.output));
        hasher.update(words.as_bytes());
    }
    hasher.update(format!("{:?} {:?}", graph.inputs, graph.outputs).as_bytes()).finalize().into()
}
