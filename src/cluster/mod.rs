//! Stages on other machines.
//!
//! Zenoh carries everything, and only the payloads are ours. A worker is a peer that listens. An engine connects to
//! each worker as a client and becomes a *client* there, with a thread and a device of its own. Calls are queries.
//! Steps are publications, which pass from worker to worker, and from the last one to the engine.

mod key;
mod link;
mod manifest;
mod payloads;
mod remote;
mod session;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use self::remote::connect;
pub use self::session::CLUSTER_ENVIRONMENT;
#[cfg(any(test, fuzzing))]
pub(crate) use self::worker::fuzzing::WORKER_TARGET;
pub use self::worker::{Worker, WorkerOptions};
