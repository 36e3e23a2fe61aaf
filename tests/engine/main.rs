//! The engine, through its public API, on every device.

mod adapters;
mod batching;
#[path = "../common/mod.rs"]
mod common;
mod conversion;
mod drafts;
mod fitting;
mod further_memory;
mod growth;
mod images;
mod long_run;
mod outputs;
mod reuse;
mod runtime;
mod scaled;
mod seeds;
mod segments;
mod sharing;
mod spread;
