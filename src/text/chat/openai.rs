//! Reads a conversation from an OpenAI chat-completions request.

use serde_json::Value as Json;

use super::{Chat, Message, ToolCall, ToolChoice, add_line};
use crate::Image;
use crate::error::{Error, Result};

/// Gives the file at an address, or says why not.
type Fetch<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, String>;

/// What other APIs put beside a message's content, which would be lost, and the remedy.
const UNREAD: [(&[&str], &str); 3] = [
    (
        &["audio", "audios", "videos", "files", "attachments", "documents"],
        "cannot be used, as Sconce reads only text and images, not audio, video or files. Remove it",
    ),
    (&["image", "image_url"], "has no place here. Put an image among the parts of `content`"),
    (&["function_call"], "is not supported. Use `tool_calls`"),
];

impl Chat {
    /// Reads the parts of an OpenAI chat-completions request that shape the prompt, and ignores the rest.
    /// An error has a [field](Error::field). Images must be in the request itself, as Base64.
    pub fn from_json(request: &Json) -> Result<Self> {
        Self::from_json_with(request, &|_| {
            Err("Sconce fetches no address here. Send the image as a data: URL".into())
        })
    }

    /// The same, where `fetch` gives the file of an image that is named by its address, or says why it does not.
    pub fn from_json_with(request: &Json, fetch: Fetch<'_>) -> Result<Self> {
        let request = Field { value: request, path: String::new() };
        let messages = request.get("messages");
        let mut chat =
            Self::new(messages.items()?.iter().map(|own| message(own, fetch)).collect::<Result<_>>()?);
        if chat.messages.is_empty() {
            return Err(messages.expected("a list of at least one message"));
        }
        chat.tools = request.get("tools").items()?.iter().map(|tool| tool.value.clone()).collect();
        chat.tool_choice = tool_choice(&request.get("tool_choice"))?;
        chat.parallel_tool_calls = request.get("parallel_tool_calls").flag()?.unwrap_or(true);

        if let Some(effort) = request.get("reasoning_effort").text()? {
            chat.variables.insert("reasoning_effort".to_owned(), effort.into());
            if effort == "none" {
                chat.variables.insert("enable_thinking".to_owned(), false.into());
            }
        }
        let variables = request.get("chat_template_kwargs");
        match variables.value {
            Json::Null => {}
            Json::Object(given) => chat.variables.extend(given.clone()),
            _ => return Err(variables.expected("an object")),
        }

        let asks_for_new_turn = request.get("add_generation_prompt").flag()?;
        let continues = request.get("continue_final_message").flag()?;
        chat.add_generation_prompt = continues == Some(true) || asks_for_new_turn.unwrap_or(true);
        chat.continue_final_message = continues.unwrap_or(asks_for_new_turn.is_none());
        Ok(chat)
    }
}

fn message(field: &Field<'_>, fetch: Fetch<'_>) -> Result<Message> {
    if !field.value.is_object() {
        return Err(field.expected("an object with a `role` and a `content`"));
    }
    for (keys, problem) in UNREAD {
        let is_given =
            |value: &Json| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        if let Some(key) = keys.iter().find(|key| is_given(&field.value[key])) {
            return Err(Error::in_field(&field.get(key).path, problem));
        }
    }
    let mut message = Message::new(field.get("role").required_text()?, "");
    for key in ["thinking", "reasoning", "reasoning_content"] {
        if let Some(reasoning) = field.get(key).text()? {
            reasoning.clone_into(&mut message.reasoning);
        }
    }
    message.tool_calls = field.get("tool_calls").items()?.iter().map(tool_call).collect::<Result<_>>()?;
    message.tool_call_id = field.get("tool_call_id").text()?.map(str::to_owned);
    message.name = field.get("name").text()?.map(str::to_owned);
    // As Ollama has them.
    for given in field.get("images").items()? {
        message.add_image(image(&given, fetch)?);
    }
    let content = field.get("content");
    match content.value {
        Json::String(text) => message.content.clone_from(text),
        Json::Array(_) => {
            content.items()?.iter().try_for_each(|part| append_part(part, &mut message, fetch))?
        }
        Json::Null if message.role == "assistant" || message.role == "tool" => {}
        _ => return Err(content.expected("a string, or a list of text parts")),
    }
    message.add_part(field.get("refusal").text()?.unwrap_or_default());
    Ok(message)
}

fn append_part(part: &Field<'_>, message: &mut Message, fetch: Fetch<'_>) -> Result<()> {
    match part.get("type").required_text()? {
        "text" | "input_text" | "output_text" => message.add_part(part.get("text").required_text()?),
        "image_url" | "input_image" => {
            let given = part.get("image_url");
            message.add_image(image(&if given.value.is_object() { given.get("url") } else { given }, fetch)?);
        }
        "refusal" => message.add_part(part.get("refusal").required_text()?),
        "thinking" if message.role == "assistant" => {
            add_line(&mut message.reasoning, part.get("thinking").required_text()?);
        }
        other => {
            let problem = format!(
                "has the type `{other}`, but Sconce reads only text and `image_url`, not audio, video or files"
            );
            return Err(Error::in_field(&part.path, format_args!("{problem}. Remove that part")));
        }
    }
    Ok(())
}

fn image(field: &Field<'_>, fetch: Fetch<'_>) -> Result<Image> {
    let text = field.required_text()?;
    let image = match text.get(..16).unwrap_or(text).contains("://") {
        true => fetch(text).and_then(|bytes| Image::new(bytes).map_err(|error| error.to_string())),
        false => Image::from_base64(text).map_err(|error| error.to_string()),
    };
    image.map_err(|cause| Error::in_field(&field.path, format_args!("cannot be used: {cause}")))
}

fn tool_call(field: &Field<'_>) -> Result<ToolCall> {
    let function = field.get("function");
    let given = function.get("arguments");
    let arguments = match given.value {
        Json::Null => "{}".to_owned(),
        Json::String(text) => text.clone(),
        Json::Object(_) => given.value.to_string(),
        _ => return Err(given.expected("a JSON object, or its text")),
    };
    let id = field.get("id").text()?.unwrap_or_default();
    Ok(ToolCall::new(id, function.get("name").required_text()?, arguments))
}

fn tool_choice(field: &Field<'_>) -> Result<ToolChoice> {
    match field.value.as_str() {
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required") => Ok(ToolChoice::Required),
        None if field.value.is_null() => Ok(ToolChoice::Auto),
        None if field.value.is_object() => {
            Ok(ToolChoice::Named(field.get("function").get("name").required_text()?.to_owned()))
        }
        _ => Err(field.expected("`auto`, `none`, `required`, or an object that names a function")),
    }
}

/// A value and the way to it. One that is absent reads as null.
struct Field<'a> {
    value: &'a Json,
    path: String,
}

impl<'a> Field<'a> {
    fn get(&self, key: &str) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { value: &self.value[key], path }
    }

    fn items(&self) -> Result<Vec<Self>> {
        let items = self.optional(Json::as_array, "a list")?.into_iter().flatten().enumerate();
        Ok(items.map(|(index, value)| Self { value, path: format!("{}[{index}]", self.path) }).collect())
    }

    fn text(&self) -> Result<Option<&'a str>> {
        self.optional(Json::as_str, "a string")
    }

    fn required_text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.expected("a string"))
    }

    fn flag(&self) -> Result<Option<bool>> {
        self.optional(Json::as_bool, "true or false")
    }

    fn optional<T>(&self, read: fn(&'a Json) -> Option<T>, shape: &str) -> Result<Option<T>> {
        if self.value.is_null() {
            Ok(None)
        } else {
            read(self.value).map(Some).ok_or_else(|| self.expected(shape))
        }
    }

    fn expected(&self, shape: &str) -> Error {
        let problem = if self.value.is_null() { "is missing" } else { "is not valid" };
        Error::in_field(&self.path, format_args!("{problem}. Give {shape}"))
    }
}
