//! The Responses API's kinds of tool, as the plain functions that templates know.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::parts::Part;

/// The one parameter of the function that stands for a `custom` tool.
const INPUT: &str = "input";

#[derive(Default)]
pub struct Tools {
    pub functions: Vec<Value>,
    /// By the function's name.
    origins: HashMap<String, Origin>,
}

/// A tool as the client knows it.
#[derive(Clone, PartialEq)]
pub struct Origin {
    pub name: String,
    pub namespace: Option<String>,
    /// It takes free text, not JSON.
    pub is_custom: bool,
}

impl Tools {
    pub fn add_all(&mut self, list: &Part, namespace: Option<&str>, fields: &mut Fields) -> Result<()> {
        for tool in list.items()? {
            match tool.kind() {
                Some("function") => self.add(&tool, tool.function_tool("parameters")?, namespace)?,
                Some("custom") => self.add(&tool, custom(&tool, fields)?, namespace)?,
                Some("namespace") if namespace.is_none() => {
                    self.add_all(&tool.at("tools"), Some(&tool.at("name").read::<String>()?), fields)?;
                }
                // OpenAI runs these itself. The model is not told of them.
                Some(hosted) => fields.ignore(format!("tools.{hosted}")),
                None => return Err(tool.unsupported_kind("Use `function`, `custom` or `namespace`")),
            }
        }
        Ok(())
    }

    fn add(&mut self, tool: &Part, mut function: Value, namespace: Option<&str>) -> Result<()> {
        let name: String = tool.at("name").read()?;
        let flat = flat_name(namespace, &name);
        let origin =
            Origin { name, namespace: namespace.map(String::from), is_custom: tool.kind() == Some("custom") };
        if self.origins.insert(flat.clone(), origin.clone()).is_some_and(|other| other != origin) {
            let message = format!("the model would know two tools as `{flat}`. Rename one");
            return Err(ApiError::invalid(tool.at("name").path, message));
        }
        function["function"]["name"] = flat.into();
        self.functions.push(function);
        Ok(())
    }

    /// A name that the model made up stays as it is.
    pub fn origin(&self, function: &str) -> Origin {
        let unknown = || Origin { name: function.into(), namespace: None, is_custom: false };
        self.origins.get(function).cloned().unwrap_or_else(unknown)
    }
}

pub fn flat_name(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        None => name.into(),
    }
}

/// Its grammar is shown to the model, but not enforced.
fn custom(tool: &Part, fields: &mut Fields) -> Result<Value> {
    let mut description = "The tool's whole input, as plain text".to_owned();
    if let Some(grammar) = tool.at("format").at("definition").read::<Option<String>>()? {
        description += &format!(" in this grammar:\n{grammar}");
        fields.ignore("tools.format");
    }
    let mut function = tool.function_tool("parameters")?;
    function["function"]["parameters"] = json!({
        "type": "object",
        "properties": { INPUT: { "type": "string", "description": description } },
        "required": [INPUT],
    });
    Ok(function)
}

pub fn custom_arguments(input: &str) -> String {
    json!({ INPUT: input }).to_string()
}

/// If the model did not give the one parameter, the tool gets all that it wrote.
pub fn custom_input(arguments: &str) -> String {
    let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
    parsed[INPUT].as_str().unwrap_or(arguments).into()
}
