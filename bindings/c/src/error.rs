//! Failures, as C sees them.

use std::any::Any;
use std::ffi::CString;
use std::fmt::Display;

use sconce::ErrorKind;
use sconce_protocols::driver::Failure;
use sconce_protocols::error::ApiError;

pub type Result<T> = std::result::Result<T, SconceError>;

/// A failure.
#[derive(Debug, Clone)]
pub struct SconceError {
    pub(crate) kind: SconceErrorKind,
    pub(crate) message: CString,
}

/// What went wrong, for callers that react to it. Later releases may add kinds.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub enum SconceErrorKind {
    /// Anything else, such as a fault in the library.
    Other = 0,
    /// An argument, an option or a request makes no sense.
    InvalidRequest = 1,
    /// The model cannot be read, is damaged, or needs something that Sconce lacks.
    Model = 2,
    /// The prompt does not fit the context.
    ContextOverflow = 3,
    /// The device is missing, or failed. The next request loads the model again.
    Device = 4,
    /// The host or the device has too little memory.
    OutOfMemory = 5,
}

/// A NUL would cut the text short, so it becomes U+FFFD.
pub fn c_text(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\u{fffd}")).unwrap_or_default()
}

impl SconceError {
    pub(crate) fn new(kind: SconceErrorKind, message: impl Display) -> Self {
        Self { kind, message: c_text(message) }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(SconceErrorKind::InvalidRequest, message)
    }

    pub(crate) fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Self::new(
            SconceErrorKind::Other,
            format!("Sconce has a fault ({}). Report it", cause.unwrap_or("a panic")),
        )
    }
}

impl From<sconce::Error> for SconceError {
    fn from(error: sconce::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidRequest => SconceErrorKind::InvalidRequest,
            ErrorKind::Io | ErrorKind::InvalidModel | ErrorKind::Unsupported | ErrorKind::NotFinite => {
                SconceErrorKind::Model
            }
            ErrorKind::ContextOverflow => SconceErrorKind::ContextOverflow,
            ErrorKind::Device => SconceErrorKind::Device,
            ErrorKind::OutOfMemory => SconceErrorKind::OutOfMemory,
            _ => SconceErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<Failure> for SconceError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Engine(error) => error.into(),
            Failure::Panic(_) => Self::new(SconceErrorKind::Other, failure),
        }
    }
}

impl From<ApiError> for SconceError {
    fn from(error: ApiError) -> Self {
        let kind = match error.code {
            "context_length_exceeded" => SconceErrorKind::ContextOverflow,
            _ if error.status.is_client_error() => SconceErrorKind::InvalidRequest,
            _ => SconceErrorKind::Other,
        };
        Self::new(kind, error.describe())
    }
}
