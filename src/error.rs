//! The library's one error type.

use std::fmt;

/// The result of a fallible call into this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause and what to do about it.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    field: Option<String>,
    remedies: Vec<Remedy>,
    overflow: Option<Overflow>,
}

/// By how much a prompt is too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overflow {
    /// The prompt has at least so many tokens.
    pub tokens: usize,
    /// Those of the context, which must hold the reply too.
    pub context: usize,
}

/// What went wrong, for callers that react to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be opened or read.
    Io,
    /// The model is damaged, incomplete or not a model at all.
    InvalidModel,
    /// The model is sound, but needs something that Sconce lacks.
    Unsupported,
    /// An option or a request makes no sense.
    InvalidRequest,
    /// The prompt does not fit the context.
    ContextOverflow,
    /// The device is missing, or failed.
    Device,
    /// The host or the device has too little memory.
    OutOfMemory,
    /// The model computed NaN or infinity.
    NotFinite,
    /// The caller stopped the work.
    Cancelled,
}

/// An option that an error's message advises changing. A front end can add its own name for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// [`crate::DeviceChoice::Cpu`].
    Cpu,
    /// [`crate::DeviceChoice::Gpu`].
    Wgpu,
    /// The length of the context.
    Context,
    /// The tokens in a step.
    Batch,
    /// The requests that run at once.
    Sequences,
    /// The CPU threads.
    Threads,
    /// The layers on the GPU.
    GpuLayers,
    /// The limit on the GPU's memory.
    GpuMemory,
    /// The limit on all that a [`crate::Runtime`]'s engines hold.
    Memory,
    /// Experts on the CPU.
    CpuExperts,
    /// How keys and values are stored.
    CacheTypes,
    /// The devices' shares of the layers.
    TensorSplit,
    /// The device with the output head.
    MainDevice,
    /// The list of workers.
    Workers,
    /// Whether a worker can be found.
    Discoverable,
    /// Where a worker listens.
    Address,
    /// A worker's folder for weights.
    WorkerCache,
    /// Quantizing as a model loads.
    Quantization,
    /// Converting weights that are already quantized.
    Requantize,
    /// Opening a model with settings that are not applied.
    IgnoreUnknownSettings,
    /// The name of a pre-tokenizer.
    PreTokenizer,
    /// A template in place of the model's.
    ChatTemplate,
    /// The file of a model's tower for images.
    Projector,
    /// The most tokens of an image.
    ImageTokens,
    /// A LoRA adapter.
    Adapter,
    /// A prompt without the chat template.
    PlainText,
    /// A prompt of token ids.
    TokenIds,
    /// Cutting a text that is too long.
    Truncate,
    /// Which tokens make an embedding.
    Pooling,
    /// The seed.
    Seed,
    /// How deep in the context a check runs.
    Depth,
    /// A model to compare with.
    BaseModel,
    /// A file of predictions to compare with.
    BasePredictions,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), field: None, remedies: vec![], overflow: None }
    }

    /// An invalid request, where `problem` is a sentence whose subject is the field.
    pub(crate) fn in_field(field: &str, problem: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidRequest, format!("`{field}` {problem}")).with_field(field)
    }

    /// Records the field without naming it in the message, for a setting that is also a flag.
    pub(crate) fn with_field(self, field: &str) -> Self {
        Self { field: Some(field.to_owned()), ..self }
    }

    pub(crate) fn with_remedies(self, remedies: impl Into<Vec<Remedy>>) -> Self {
        Self { remedies: remedies.into(), ..self }
    }

    pub(crate) fn with_overflow(self, tokens: usize, context: usize) -> Self {
        Self { overflow: Some(Overflow { tokens, context }), ..self }
    }

    /// The counts of a prompt that does not fit the context.
    pub fn overflow(&self) -> Option<Overflow> {
        self.overflow
    }

    /// The options that the message advises changing, in its order.
    pub fn remedies(&self) -> &[Remedy] {
        &self.remedies
    }

    /// The part of a chat-completions request that is at fault, such as `messages[2].content`.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `subject`, such as a file's name, before the message.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`]: `error!(Unsupported, "…{name}…")`, or with each [`Remedy`], `error!(Unsupported[Cpu], "…")`.
macro_rules! error {
    ($kind:ident $([$($remedy:ident),+])?, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
            $(.with_remedies([$($crate::Remedy::$remedy),+]))?
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident $([$($remedy:ident),+])?, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($kind $([$($remedy),+])?, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};

/// A byte count as people read it.
pub(crate) fn human_bytes(bytes: u64) -> String {
    match bytes {
        0..0x400 => format!("{bytes} bytes"),
        0x400..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.2} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}
