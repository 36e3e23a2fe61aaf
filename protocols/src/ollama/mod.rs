//! Ollama's `/api/chat` and `/api/generate`.

mod output;

use schemars::JsonSchema;
use sconce::{Chat, EncodeOptions, Image, Message, Purpose, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use self::output::{Output, Shape};
use crate::constraints::Format;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Object, Refusal, count_within};
use crate::logprobs::Logprobs;
use crate::{Plan, Served, infill, settings};

const REFUSALS: &[Refusal] =
    &[("template", &[r#""""#], "Write the whole prompt and set `raw`, or give the model a Jinja template")];

/// The options that have the same name in llama-server. The others set up an engine, which is the server's to do.
const OPTIONS: &[&str] = &[
    "seed",
    "stop",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "typical_p",
    "repeat_last_n",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
    "mirostat",
];

#[derive(Deserialize, JsonSchema)]
pub struct OllamaChat {
    /// Without any, the model is only loaded.
    #[serde(default)]
    messages: Vec<Object>,
    #[serde(default)]
    tools: Vec<Object>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OllamaGenerate {
    /// Without one, the model is only loaded.
    prompt: String,
    /// What follows the reply, for a model that fills in the middle.
    suffix: String,
    system: String,
    /// Continues the prompt without the chat template.
    raw: bool,
    /// Each is a file in Base64.
    images: Vec<String>,
    /// That of the reply before.
    context: Vec<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub struct OllamaSettings {
    /// By default, true.
    stream: Option<bool>,
    /// "json", or a JSON schema.
    #[schemars(extend("type" = ["string", "object"]))]
    format: Option<Value>,
    /// true, false, or an effort such as "low".
    #[schemars(extend("type" = ["boolean", "string"]))]
    think: Option<Value>,
    /// num_predict, seed, stop, and those of the samplers.
    #[serde(default)]
    options: Object,
    #[serde(default)]
    logprobs: bool,
    top_logprobs: Option<i64>,
}

pub fn chat(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.refuse(REFUSALS)?;
    fields.refuse(&[("images", &["[]"], "Put them in a message")])?;
    fields.names.add("prompt", "messages");
    let OllamaChat { mut messages, tools } = fields.take()?;
    let given: OllamaSettings = fields.take()?;
    if messages.is_empty() {
        return Ok(Plan::Load(Output::loaded(served, Shape::Chat)));
    }
    for message in &mut messages {
        let name = message.remove("tool_name").filter(|name| name != "");
        message.extend(name.map(|name| ("name".into(), name)));
        // Its clients leave out an empty one.
        message.entry("content").or_insert_with(|| "".into());
    }
    let chat = served.read_chat(&json!({ "messages": messages, "tools": tools }))?;
    let request = settings::chat_request(served, given.with_thinking(chat)?)?;
    given.plan(served, fields, request, Shape::Chat)
}

pub fn generate(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.refuse(REFUSALS)?;
    let OllamaGenerate { prompt, suffix, system, raw, images, context } = fields.take()?;
    let given: OllamaSettings = fields.take()?;
    if prompt.is_empty() && suffix.is_empty() && images.is_empty() {
        return Ok(Plan::Load(Output::loaded(served, Shape::Generate { context: None })));
    }
    served.model.ensure_serves(Purpose::Generation)?;
    let has_images = !images.is_empty();
    if has_images && (raw || !suffix.is_empty() || !context.is_empty()) {
        return Err(ApiError::invalid(
            "images",
            "they do not go with `raw`, `suffix` or `context`. Use /api/chat",
        ));
    }
    let tokenizer = served.model.tokenizer()?;
    let mut request = if !suffix.is_empty() {
        Request::new(infill::between(served, prompt, suffix)?)
    } else if raw || !served.model.has_chat_template() && system.is_empty() && !has_images {
        if !system.is_empty() {
            return Err(ApiError::invalid(
                "system",
                "it needs the chat template. Put it in `prompt`, or leave out `raw`",
            ));
        }
        let mut options = EncodeOptions::default();
        options.context = Some(served.engine.context_for(&served.model));
        Request::new(tokenizer.encode(&prompt, &options)?)
    } else {
        let system = Some(system).filter(|system| !system.is_empty()).map(Message::system);
        let mut question = Message::user(prompt);
        for (index, image) in images.iter().enumerate() {
            let image = Image::from_base64(image);
            question
                .images
                .push(image.map_err(|cause| ApiError::invalid(format!("images[{index}]"), cause))?);
        }
        let chat = Chat::new(system.into_iter().chain([question]).collect());
        settings::chat_request(served, given.with_thinking(chat)?)?
    };
    if !context.is_empty() {
        // The start token stands once.
        let start = tokenizer.encode("", &EncodeOptions::default())?;
        let is_twice = request.prompt.starts_with(&start) && context.starts_with(&start);
        request.prompt.splice(..if is_twice { start.len() } else { 0 }, context);
    }
    // Token ids cannot stand for an image.
    let context = (!raw && !has_images).then(|| request.prompt.clone());
    given.plan(served, fields, request, Shape::Generate { context })
}

impl OllamaSettings {
    fn with_thinking(&self, mut chat: Chat) -> Result<Chat> {
        let is_on = match &self.think {
            None => return Ok(chat),
            Some(Value::Bool(is_on)) => *is_on,
            Some(effort @ Value::String(_)) => {
                chat.variables.insert("reasoning_effort".into(), effort.clone());
                true
            }
            Some(_) => {
                return Err(ApiError::invalid(
                    "think",
                    "it has the wrong type. Use true, false or an effort",
                ));
            }
        };
        chat.variables.insert("enable_thinking".into(), is_on.into());
        Ok(chat)
    }

    fn plan(self, served: &Served, fields: &mut Fields, mut request: Request, shape: Shape) -> Result<Plan> {
        for (name, value) in self.options.into_iter().filter(|(_, value)| !value.is_null()) {
            match name.as_str() {
                "num_predict" => fields.insert("n_predict", value),
                known if OPTIONS.contains(&known) => fields.insert(name, value),
                _ => fields.ignore(format!("options.{name}")),
            }
        }
        fields.names.add("n_predict", "options.num_predict");
        let format = match self.format {
            None => Format::Text,
            Some(name) if name == "" => Format::Text,
            Some(name) if name == "json" => Format::JsonObject { schema: None },
            Some(schema @ Value::Object(_)) => Format::JsonObject { schema: Some(schema) },
            Some(_) => {
                return Err(ApiError::invalid(
                    "format",
                    "it is neither \"json\" nor a schema. Use one of them",
                ));
            }
        };
        format.bind("format", fields, &mut request)?;
        let mut request = settings::apply(served, fields, request)?;
        let rivals = count_within("top_logprobs", self.top_logprobs, 0, settings::MAX_LOGPROBS)?.unwrap_or(0);
        let logprobs = self.logprobs.then(|| Logprobs::request(&served.model, rivals, &mut request));
        request.check(&served.model, &served.engine)?;
        Ok(Plan::generate(self.stream.unwrap_or(true), request.into(), Output::new(served, shape, logprobs)))
    }
}
