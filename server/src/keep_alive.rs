//! How long an idle model stays loaded.

use std::str::FromStr;
use std::time::Duration;

use sconce_protocols::error::{ApiError, Result};
use serde_json::Value;

/// Anything longer is for ever, and could overflow a clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// How long a model stays loaded after its last request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeepAlive {
    /// So long.
    For(Duration),
    /// Until another model needs its memory.
    Forever,
}

impl KeepAlive {
    pub(crate) const NOT_AT_ALL: Self = Self::For(Duration::ZERO);

    pub(crate) fn from_json(value: &Value) -> Result<Self> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        text.parse().map_err(|message| ApiError::invalid("keep_alive", message))
    }

    pub(crate) fn duration(self) -> Option<Duration> {
        match self {
            Self::For(duration) if duration <= LONGEST => Some(duration),
            _ => None,
        }
    }
}

/// As in Ollama: seconds or a time such as `1h30m`, and below 0 for ever.
impl FromStr for KeepAlive {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text.strip_prefix('-').unwrap_or(text);
        let duration = match size.parse::<f64>() {
            Ok(seconds) if seconds >= 0.0 => {
                Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
            }
            _ => humantime::parse_duration(size).ok(),
        };
        let duration = duration.ok_or("that is no time. Give seconds, a time such as 10m, or -1 for ever")?;
        Ok(if size == text || duration.is_zero() { Self::For(duration) } else { Self::Forever })
    }
}
