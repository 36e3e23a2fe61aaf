//! Prompts given as text, as token ids, or as a list of either.

use sconce::{EncodeOptions, Purpose, Request};
use serde_json::{Value, json};

use crate::body::Input;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, typed};
use crate::settings::MAX_CHOICES;
use crate::{Served, infill};

#[derive(Default)]
pub struct Prompts {
    pub ids: Vec<Vec<u32>>,
    /// For each prompt, the text that it came as, if it did.
    pub texts: Vec<Option<String>>,
}

/// The `prompt` of a route that applies no template. With a `suffix`, it asks for what lies between the two.
pub fn read_raw(served: &Served, fields: &mut Fields, suffix: &str) -> Result<Prompts> {
    const NO_TEMPLATE: &str = "This route continues `prompt` as it is; use /v1/chat/completions";
    const NO_INFILL: &str = "Use /infill";
    fields.refuse(&[
        ("messages", &["[]"], NO_TEMPLATE),
        ("tools", &["[]"], NO_TEMPLATE),
        ("images", &["[]"], NO_TEMPLATE),
        ("input_prefix", &[r#""""#], NO_INFILL),
        ("input_suffix", &[r#""""#], NO_INFILL),
        ("input_extra", &["[]"], NO_INFILL),
    ])?;
    served.model.ensure_serves(Purpose::Generation)?;
    read(served, fields, suffix)
}

/// Each prompt of a field, with its path. As in llama-server, an array that holds a number is one prompt.
pub fn split(
    input: Input,
    name: &'static str,
    most: usize,
) -> Result<impl Iterator<Item = (String, Input)> + use<>> {
    let is_number = |item: &Input| match item {
        Input::Other(value) => value.is_number(),
        item => matches!(item, Input::Ids(_)),
    };
    let (inputs, is_list) = match input {
        Input::List(items) if !items.is_empty() && !items.iter().any(is_number) => (items, true),
        one => (vec![one], false),
    };
    if inputs.len() > most {
        return Err(ApiError::invalid(
            name,
            format!("it has {} texts. Send at most {most} at a time", inputs.len()),
        ));
    }
    let path = move |index| if is_list { format!("{name}[{index}]") } else { name.into() };
    Ok(inputs.into_iter().enumerate().map(move |(index, input)| (path(index), input)))
}

/// The strings in a list of ids are tokenized in place.
fn read(served: &Served, fields: &mut Fields, suffix: &str) -> Result<Prompts> {
    let mut prompts = Prompts::default();
    let mut options = EncodeOptions::default();
    options.context = Some(served.engine.context_for(&served.model));
    for (path, input) in split(fields.take_input("prompt")?, "prompt", MAX_CHOICES)? {
        let (ids, text) = match unwrapped(input) {
            Input::Text(text) if !suffix.is_empty() => (infill::between(served, text, suffix.into())?, None),
            _ if !suffix.is_empty() => {
                return Err(ApiError::invalid(path, "with a `suffix`, it must be a text"));
            }
            Input::Text(text) => (served.model.tokenizer()?.encode(&text, &options)?, Some(text)),
            other => (encode(served, &path, other, &options)?, None),
        };
        prompts.ids.push(within(served, ids, options.context)?);
        prompts.texts.push(text);
    }
    Ok(prompts)
}

/// llama-server also takes a text as {"prompt_string": …} or as {"content": [text parts]}, where images may stand too.
pub fn unwrapped(input: Input) -> Input {
    let Input::Other(Value::Object(mut object)) = input else { return input };
    object.retain(|name, value| name != "multimodal_data" || *value != json!([]));
    let joined = |parts: &Vec<Value>| {
        parts.iter().map(|it| it["text"].as_str().filter(|_| it["type"] == "text")).collect()
    };
    let text: Option<String> = match object.iter().next().filter(|_| object.len() == 1) {
        Some((name, Value::String(text))) if name == "prompt_string" => Some(text.clone()),
        Some((name, Value::Array(parts))) if name == "content" => joined(parts),
        _ => None,
    };
    text.map_or(Input::Other(object.into()), Input::Text)
}

/// So that nothing more is tokenized for a request that will be refused.
fn within(served: &Served, ids: Vec<u32>, context: Option<usize>) -> Result<Vec<u32>> {
    let request = Request::new(ids);
    if context.is_some_and(|context| request.prompt.len() > context) {
        request.check(&served.model, &served.engine)?;
    }
    Ok(request.prompt)
}

pub fn encode(served: &Served, path: &str, prompt: Input, options: &EncodeOptions) -> Result<Vec<u32>> {
    let pieces = match prompt {
        Input::List(pieces) => pieces,
        Input::Text(_) => vec![prompt],
        _ => return Err(neither_text_nor_ids(path)),
    };
    let mut ids = vec![];
    let mut options = options.clone();
    for piece in pieces {
        let more = match piece {
            Input::Text(text) => served.model.tokenizer()?.encode(&text, &options)?,
            other => self::ids(path, other)?,
        };
        if ids.is_empty() {
            ids = more
        } else {
            ids.extend(more)
        }
        ids = within(served, ids, options.context)?;
        options.add_bos = false;
    }
    Ok(ids)
}

pub fn neither_text_nor_ids(path: &str) -> ApiError {
    ApiError::invalid(path, "it is neither text nor token ids. Use a string or an array")
}

/// An item of a list, which has to be a run of ids.
pub fn ids(path: &str, item: Input) -> Result<Vec<u32>> {
    match item {
        Input::Ids(ids) => Ok(ids),
        Input::Other(value) => typed(path, &value).map(|id| vec![id]),
        _ => Err(ApiError::invalid(
            path,
            "it holds something that is no token id. Use whole numbers, 0 or more",
        )),
    }
}
