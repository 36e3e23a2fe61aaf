//! What the Responses and Messages APIs share in a request: lists of typed objects.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::fields::typed;

/// A value, and where it lies in the request.
pub struct Part<'a> {
    pub path: String,
    pub value: &'a Value,
}

impl<'a> Part<'a> {
    pub fn new(path: &str, value: &'a Value) -> Self {
        Self { path: path.into(), value }
    }

    /// `null` if it is absent.
    pub fn at(&self, name: &str) -> Self {
        Self { path: format!("{}.{name}", self.path), value: &self.value[name] }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        typed(&self.path, self.value)
    }

    pub fn kind(&self) -> Option<&'a str> {
        self.value["type"].as_str()
    }

    /// `null` has none.
    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, value)| Self { path: format!("{}[{index}]", self.path), value };
        match self.value {
            Value::Null => Ok(vec![]),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(ApiError::invalid(&self.path, "it has the wrong type. Use an array")),
        }
    }

    pub fn unsupported_kind(&self, remedy: &str) -> ApiError {
        let field = self.at("type");
        ApiError::unsupported(field.path, format!("the type {} is not supported. {remedy}", field.value))
    }

    /// Content as the parts of a chat-completions message. `kinds` are the types that it may have here.
    pub fn parts(&self, kinds: &[&str]) -> Result<Vec<Value>> {
        if let Value::String(text) = self.value {
            return Ok(vec![text_part(text)]);
        }
        let part = |item: &Self| match item.kind() {
            kind if !kind.is_some_and(|kind| kinds.contains(&kind)) => {
                Err(item.unsupported_kind(&format!("Send `{}`", kinds.join("`, `"))))
            }
            Some("input_image") => Ok(image_part(item.at("image_url").read()?)),
            _ => Ok(text_part(&item.at("text").read::<String>()?)),
        };
        self.items()?.iter().map(part).collect()
    }

    /// This tool in the shape of chat completions. `schema` names its parameters here.
    pub fn function_tool(&self, schema: &str) -> Result<Value> {
        let mut function = json!({ "name": self.at("name").read::<String>()? });
        if let Some(description) = self.at("description").read::<Option<String>>()? {
            function["description"] = description.into();
        }
        if let Some(parameters) = self.at(schema).read::<Option<serde_json::Map<_, _>>>()? {
            function["parameters"] = parameters.into();
        }
        if self.at("strict").read::<Option<bool>>()? == Some(true) {
            function["strict"] = true.into();
        }
        Ok(json!({ "type": "function", "function": function }))
    }
}

pub fn text_part(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// From Base64, or an address.
pub fn image_part(url: String) -> Value {
    Value::from_iter([("type", "image_url".into()), ("image_url", url)])
}

pub fn function_call(id: &str, name: &str, arguments: &str) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

/// The text that stands for a block which adds or removes a tool.
pub fn tool_notice(name: &str, is_available: bool) -> Value {
    text_part(&format!("The tool `{name}` is {}available.", if is_available { "" } else { "no longer " }))
}
