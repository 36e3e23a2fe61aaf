//! Errors as JavaScript gets them.

use sconce::ErrorKind;
use sconce_protocols::error::ApiError;
use serde::Serialize;
use wasm_bindgen::JsValue;

pub type Result<T> = std::result::Result<T, Failure>;

/// The library's remedies name the command's flags. These are the package's options for the same.
const OPTIONS: [(&str, &str); 7] = [
    (
        ". Update its driver, or use --device cpu",
        ". Try again, update the browser and the driver, or use the CPU",
    ),
    ("--device cpu", "the CPU"),
    (" or fewer GPU layers (-ngl)", " or a smaller model"),
    (" (-ngl N keeps all but N layers on the CPU)", ""),
    (" (-c)", ""),
    ("(--quant Q4_0)", "(quantization Q4_0)"),
    ("Run `sconce verify`", "On a desktop, run `sconce verify`"),
];

/// The fields of a `SconceError`.
#[derive(Clone, Serialize)]
pub struct Failure {
    pub code: &'static str,
    message: String,
    param: Option<String>,
}

pub fn in_browser_words(message: &str) -> String {
    OPTIONS.iter().fold(message.to_owned(), |message, (flag, option)| message.replace(flag, option))
}

impl Failure {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: in_browser_words(&message.to_string()), param: None }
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
