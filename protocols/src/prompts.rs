//! Prompts given as text, as token ids, or as a list of either.

use sconce::EncodeOptions;
use serde_json::Value;

use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, typed};

pub struct Prompts {
    pub ids: Vec<Vec<u32>>,
    /// For each prompt, the text that it came as, if it did.
    pub texts: Vec<Option<String>>,
}

/// As in llama-server, an array that holds a number is one prompt, whose strings are tokenized in place.
pub fn read(served: &Served, fields: &mut Fields, name: &'static str) -> Result<Prompts> {
    let value: Value = fields.require(name)?;
    let prompts = match &value {
        Value::Array(items) if !items.is_empty() && !items.iter().any(Value::is_number) => {
            items.iter().enumerate().map(|(index, item)| (format!("{name}[{index}]"), item)).collect()
        }
        one => vec![(name.to_owned(), one)],
    };
    let options = EncodeOptions::default();
    Ok(Prompts {
        ids: prompts
            .iter()
            .map(|(path, prompt)| encode(served, path, prompt, &options))
            .collect::<Result<_>>()?,
        texts: prompts.iter().map(|(_, prompt)| prompt.as_str().map(String::from)).collect(),
    })
}

pub fn encode(served: &Served, path: &str, prompt: &Value, options: &EncodeOptions) -> Result<Vec<u32>> {
    let pieces = match prompt {
        Value::String(_) => std::slice::from_ref(prompt),
        Value::Array(pieces) => pieces,
        _ => {
            return Err(ApiError::invalid(
                path,
                "it is neither text nor token ids. Use a string or an array",
            ));
        }
    };
    let (mut ids, mut options) = (vec![], options.clone());
    for piece in pieces {
        match piece {
            Value::String(text) => ids.extend(served.model.tokenizer()?.encode(text, &options)?),
            id => ids.push(typed(path, id)?),
        }
        options.add_bos = false;
    }
    Ok(ids)
}
