//! Finds a model's chat template.

use serde_json::Value as Json;

use super::builtin_chat_template;
use crate::error::{Result, error};
use crate::format::{Checkpoint, Dialect};
use crate::model::{BUILTIN_TEMPLATE, from_ollama};
use crate::text::side_files;

pub(in crate::text) fn find(checkpoint: &Checkpoint) -> Result<Option<String>> {
    let source = match checkpoint.dialect {
        Dialect::Gguf => in_gguf(from_ollama(checkpoint)?.as_ref().unwrap_or(checkpoint))?,
        Dialect::HuggingFace => in_folder(checkpoint)?,
    };
    Ok(source.filter(|source| !source.is_empty()))
}

/// The one named `tool_use`, which some models have beside their usual template.
pub(in crate::text) fn find_for_tools(checkpoint: &Checkpoint) -> Result<Option<String>> {
    let source = match checkpoint.dialect {
        Dialect::Gguf => {
            checkpoint.metadata.get::<&str>("tokenizer.chat_template.tool_use")?.map(str::to_owned)
        }
        Dialect::HuggingFace => {
            let settings = side_files::json(checkpoint, "tokenizer_config.json")?;
            let file = "additional_chat_templates/tool_use.jinja";
            side_files::parse(checkpoint, file, |text| Ok(text.to_owned()))?
                .or_else(|| named(&settings["chat_template"], "tool_use").map(str::to_owned))
        }
    };
    Ok(source.filter(|source| !source.is_empty()))
}

fn named<'a>(templates: &'a Json, name: &str) -> Option<&'a str> {
    match templates {
        Json::Array(list) => list.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
        _ => templates[name].as_str(),
    }
}

fn in_gguf(checkpoint: &Checkpoint) -> Result<Option<String>> {
    let own = checkpoint.metadata.get("tokenizer.chat_template")?;
    let builtin = checkpoint.metadata.get(BUILTIN_TEMPLATE)?.and_then(builtin_chat_template);
    Ok(own.or(builtin).map(str::to_owned))
}

fn in_folder(checkpoint: &Checkpoint) -> Result<Option<String>> {
    if let Some(source) = side_files::parse(checkpoint, "chat_template.jinja", |text| Ok(text.to_owned()))? {
        return Ok(Some(source));
    }
    for file in ["tokenizer_config.json", "chat_template.json"] {
        let settings = side_files::json(checkpoint, file)?;
        let source = match &settings["chat_template"] {
            Json::Null => continue,
            Json::String(single) => Some(single.as_str()),
            several => named(several, "default"),
        };
        return source.map(|text| Some(text.to_owned())).ok_or_else(|| {
            error!(
                InvalidModel[PlainText],
                "{file} has no chat template named `default`. Save one as chat_template.jinja, or give plain text to continue"
            )
        });
    }
    Ok(None)
}
