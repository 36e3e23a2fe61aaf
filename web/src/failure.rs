//! Errors as JavaScript gets them.

use sconce::ErrorKind;
use sconce_protocols::driver;
use sconce_protocols::error::ApiError;
use serde::Serialize;
use wasm_bindgen::JsValue;

pub type Result<T> = std::result::Result<T, Failure>;

/// The fields of a `SconceError`.
#[derive(Clone, Serialize)]
pub struct Failure {
    pub code: &'static str,
    message: String,
    param: Option<String>,
}

impl Failure {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), param: None }
    }
}

impl From<sconce::Error> for Failure {
    fn from(error: sconce::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Io => "unreadable",
            ErrorKind::InvalidModel => "invalid_model",
            ErrorKind::Unsupported => "unsupported",
            ErrorKind::Device => "device",
            ErrorKind::OutOfMemory => "out_of_memory",
            _ => return ApiError::from(error).into(),
        };
        Self::new(code, error)
    }
}

impl From<driver::Failure> for Failure {
    fn from(failure: driver::Failure) -> Self {
        match failure {
            driver::Failure::Engine(error) => error.into(),
            driver::Failure::Panic(_) => Self::new("crashed", failure),
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self { param: error.field.clone(), ..Self::new(error.code, error.describe()) }
    }
}

impl From<Failure> for JsValue {
    fn from(failure: Failure) -> Self {
        js_sys::JSON::parse(&serde_json::json!(failure).to_string()).unwrap_or_else(|thrown| thrown)
    }
}
