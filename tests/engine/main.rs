//! The engine, through its public API, on every device.

mod batching;
#[path = "../common/mod.rs"]
mod common;
mod conversion;
mod drafts;
mod fitting;
mod long_run;
mod outputs;
mod reuse;
mod seeds;
mod sharing;
mod spread;
