//! What a client is told when its request fails.

use std::fmt::Display;

use http::StatusCode;
use sconce::{ErrorKind, Overflow};
use serde_json::{Value, json};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    /// The path of the field at fault.
    pub field: Option<String>,
    overflow: Option<Overflow>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: abridged(message.to_string()), field: None, overflow: None }
    }

    pub fn invalid(field: impl Display, message: impl Display) -> Self {
        let error = Self::new(StatusCode::BAD_REQUEST, "invalid_value", message);
        Self { field: Some(field.to_string()), ..error }
    }

    pub fn unsupported(field: impl Display, message: impl Display) -> Self {
        Self { code: "unsupported_parameter", ..Self::invalid(field, message) }
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "server_error", message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    /// Many clients show only the message, so it names the field too.
    pub fn describe(&self) -> String {
        match &self.field {
            Some(field) if !self.message.contains(&format!("`{field}`")) => {
                format!("`{field}`: {}", self.message)
            }
            _ => self.message.clone(),
        }
    }

    fn kind(&self) -> &'static str {
        match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        }
    }

    /// Clients know an overflow, and compact their conversation, by OpenAI's code and words or by llama-server's.
    pub fn to_openai(&self) -> Value {
        let mut error = json!({ "message": self.describe(), "type": self.kind(), "param": self.field, "code": self.code });
        if let Some(Overflow { tokens, context, .. }) = self.overflow {
            error["message"] = self.describe_overflow(context).into();
            error["type"] = "exceed_context_size_error".into();
            error["n_prompt_tokens"] = tokens.into();
            error["n_ctx"] = context.into();
        }
        json!({ "error": error })
    }

    fn describe_overflow(&self, context: usize) -> String {
        format!(
            "This model's maximum context length is {context} tokens, and the request exceeds the available context \
             size: {}",
            self.message
        )
    }

    pub fn to_ollama(&self) -> Value {
        json!({ "error": self.overflow.map_or_else(|| self.describe(), |it| self.describe_overflow(it.context)) })
    }

    pub fn to_anthropic(&self) -> Value {
        let message = match self.overflow {
            Some(Overflow { tokens, context, .. }) => {
                format!("prompt is too long: {tokens} tokens > {} maximum, as {}", context - 1, self.message)
            }
            None => self.describe(),
        };
        let kind = match self.status.as_u16() {
            413 => "request_too_large",
            503 => "overloaded_error",
            500.. => "api_error",
            _ => self.kind(),
        };
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }
}

/// A message may quote a value of any length. Its cause is at its start, and its remedy at its end.
fn abridged(message: String) -> String {
    const KEPT_BYTES: usize = 1000;
    if message.len() <= 2 * KEPT_BYTES {
        return message;
    }
    let [end, start] =
        [KEPT_BYTES, message.len() - KEPT_BYTES].map(|offset| message.floor_char_boundary(offset));
    format!("{}…{}", &message[..end], &message[start..])
}

impl From<sconce::Error> for ApiError {
    fn from(error: sconce::Error) -> Self {
        let (code, usual_field) = match error.kind() {
            ErrorKind::ContextOverflow => ("context_length_exceeded", Some("prompt")),
            ErrorKind::InvalidRequest => ("invalid_value", None),
            ErrorKind::Unsupported => ("unsupported_parameter", None),
            _ => return Self::internal(error),
        };
        let field = error.field().or(usual_field).map(String::from);
        Self { field, overflow: error.overflow(), ..Self::new(StatusCode::BAD_REQUEST, code, error) }
    }
}

#[cfg(feature = "axum")]
impl axum::response::IntoResponse for ApiError {
    fn into_response(self) -> axum::response::Response {
        use http::{HeaderValue, header};

        let mut response = (self.status, axum::Json(self.to_openai())).into_response();
        let advice = match self.status.as_u16() {
            401 => Some((header::WWW_AUTHENTICATE, "Bearer")),
            429 | 503 => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        // So that Anthropic's and Ollama's routes can give it their own shapes.
        response.extensions_mut().insert(self);
        response
    }
}
