//! The op suite: small graphs that every back end must run as the reference does.
//!
//! The reference runs each graph as it was built and the others run it fused, so fusion is checked too.

mod attention;
mod case;
pub(crate) mod data;
mod encoders;
mod experts;
mod miniature;
mod products;
mod recurrent;
mod rows;
#[cfg(test)]
pub(crate) mod tests;
mod workload;

pub(crate) use self::case::{Case, Fault};
pub(crate) use self::miniature::Miniature;
pub(crate) use self::workload::Workload;

pub(crate) const TABLES: [fn() -> Vec<Case>; 7] = [
    products::formats,
    products::fused,
    rows::cases,
    attention::cases,
    experts::cases,
    recurrent::cases,
    encoders::cases,
];
