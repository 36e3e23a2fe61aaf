//! The environment variables that Hugging Face's own tools read.

use std::env;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{output, text_file};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;

static IS_OFFLINE: AtomicBool = AtomicBool::new(false);

/// Acts as `HF_HUB_OFFLINE` does, from now on.
pub fn go_offline() {
    IS_OFFLINE.store(true, Ordering::Relaxed);
}

#[derive(Clone)]
pub struct Settings {
    /// With no slash at the end.
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
    pub proxy: Option<ureq::Proxy>,
    /// How long a connection may stay silent.
    pub timeout: Duration,
}

impl Settings {
    pub fn from_env() -> Self {
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_ascii_lowercase());
        let timeout = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            token: text("HF_TOKEN").or_else(saved_token),
            offline: IS_OFFLINE.load(Ordering::Relaxed) || text("HF_HUB_OFFLINE").is_some_and(is_true),
            proxy: ureq::Proxy::try_from_env(),
            timeout: Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).max(1).into()),
        }
    }
}

pub fn cache_root() -> Option<PathBuf> {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| Some(home()?.join("hub")))
}

fn home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

fn saved_token() -> Option<String> {
    let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token"))).filter(|file| file.exists())?;
    let token =
        text_file::read(&file).inspect_err(|error| output::note(format_args!("no token is sent: {error:#}")));
    trimmed(&token.ok()?)
}

fn text(variable: &str) -> Option<String> {
    trimmed(&env::var(variable).ok()?)
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Expands `~`, which no shell has done if the variable comes from a service's or a container's file.
fn path(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}
