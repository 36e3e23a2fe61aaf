//! `owner/name[:QUANT]`

use std::fmt;
use std::path::Path;
use std::str::FromStr;

#[derive(Debug, Clone, PartialEq)]
pub struct ModelName {
    /// `owner/name`, safe to put in a URL or a folder's name.
    pub repository: String,
    pub tag: Option<String>,
}

impl FromStr for ModelName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = ["https://", "http://"].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
        let text = ["huggingface.co/", "hf.co/"].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
        let (repository, tag) = text.split_once(':').map_or((text, None), |(name, tag)| (name, Some(tag)));
        match repository.split_once('/') {
            Some((owner, name)) if is_name(owner) && is_name(name) && tag != Some("") => {
                Ok(Self { repository: repository.into(), tag: tag.map(String::from) })
            }
            _ => Err("a model on Hugging Face is named owner/name or owner/name:QUANT"),
        }
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
    }
}

/// The hub's rule. `--` stands for the slash in the cache.
fn is_name(text: &str) -> bool {
    (1..=96).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !text.starts_with(['-', '.'])
        && !text.ends_with(['-', '.'])
        && !text.contains("--")
        && !text.contains("..")
}

/// Whether what could be a name on the hub is more likely a mistyped path.
pub fn looks_like_path(spec: &str) -> bool {
    let untagged = spec.split(':').next().unwrap_or(spec).to_ascii_lowercase();
    [".gguf", ".safetensors"].iter().any(|extension| untagged.ends_with(extension))
        || spec.split_once('/').is_some_and(|(first, _)| Path::new(first).is_dir())
}
