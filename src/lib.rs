//! Sconce runs large language models on any GPU through WGSL, and on the CPU.
//!
//! ```no_run
//! use sconce::{Engine, EngineOptions, Event, Message, Model, ModelOptions, Request};
//!
//! # pollster::block_on(async {
//! let model = Model::open("model.gguf", &ModelOptions::default())?;
//! let mut engine = Engine::new(&model, &EngineOptions::default()).await?;
//! engine.submit(Request::new(model.encode_chat(&[Message::user("Why is the sky blue?")])?))?;
//! while !engine.is_idle() {
//!     for event in engine.step().await? {
//!         match event {
//!             Event::Token { text, .. } => print!("{text}"),
//!             Event::Failed { error, .. } => return Err(error),
//!             _ => {}
//!         }
//!     }
//! }
//! # Ok::<(), sconce::Error>(())
//! # }).unwrap();
//! ```

mod backend;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(not(target_family = "wasm"))]
mod convert;
mod engine;
mod error;
mod format;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
mod graph;
mod image;
#[cfg(not(target_family = "wasm"))]
mod inspect;
mod model;
mod preview;
#[cfg(not(target_family = "wasm"))]
mod progress;
mod quant;
mod random;
mod runtime;
mod simd;
mod synthetic;
mod text;
mod tools;

pub use self::image::Image;
pub use backend::{ClusterKey, DeviceChoice};
#[cfg(feature = "cluster")]
pub use cluster::{CLUSTER_ENVIRONMENT, Worker, WorkerOptions};
pub use engine::{
    Adapter, EmbeddingInput, EmbeddingOptions, Engine, EngineOptions, EngineStats, Event, FinishReason, Fit,
    KernelRun, Logprob, Model, ModelOptions, Pooling, Projector, Purpose, Request, RequestGroup, RequestId,
    Sampling, Segment, Ticket,
};
pub use error::{Error, ErrorKind, Overflow, Remedy, Result};
pub use format::Source;
pub use graph::{CacheType, Memory};
#[cfg(not(target_family = "wasm"))]
pub use inspect::{Contents, TensorInfo};
pub use preview::Preview;
pub use quant::Quantization;
pub use runtime::Runtime;
pub use synthetic::Synthetic;
pub use text::{
    Chat, Constraint, EncodeOptions, Message, ReasoningFormat, Tokenizer, ToolCall, ToolChoice,
    replace_lone_surrogates,
};
pub use text::{Infill, builtin_chat_template, builtin_chat_templates};
pub use tools::{BenchOptions, BenchReport, Diagnosis, Trial, doctor, tune, verify};
#[cfg(not(target_family = "wasm"))]
pub use {
    convert::{Conversion, QuantizeOptions, Target, TensorType},
    progress::Progress,
    tools::{Baseline, Calibration, Corpus, Divergence, Perplexity},
};
