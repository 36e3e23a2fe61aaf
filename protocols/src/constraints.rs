//! The fields that hold a reply to a schema, a pattern or a grammar.

use schemars::JsonSchema;
use sconce::{Constraint, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::fields::Fields;

/// At most one of these may be given.
#[derive(Deserialize, JsonSchema)]
pub struct Constraints {
    /// In GBNF.
    grammar: Option<String>,
    regex: Option<String>,
    json_schema: Option<Value>,
    response_format: Option<Format>,
}

/// What OpenAI and Anthropic call the format of a reply.
#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Format {
    Text,
    JsonObject { schema: Option<Value> },
    JsonSchema { schema: Option<Value>, strict: Option<bool>, json_schema: Option<NamedSchema> },
}

#[derive(Deserialize, JsonSchema)]
pub struct NamedSchema {
    schema: Option<Value>,
    strict: Option<bool>,
}

impl Format {
    /// `field` is where the format was given.
    pub fn bind(self, field: &'static str, fields: &mut Fields, request: &mut Request) -> Result<()> {
        let (schema, strict) = match self {
            Self::Text => return Ok(()),
            Self::JsonObject { schema } => (schema.or_else(|| Some(json!({ "type": "object" }))), None),
            Self::JsonSchema { schema, strict, json_schema: None } => (schema, strict),
            Self::JsonSchema { schema, strict, json_schema: Some(named) } => {
                (named.schema.or(schema), named.strict.or(strict))
            }
        };
        let schema = schema
            .ok_or_else(|| ApiError::invalid(field, "it has no `schema`. Add one, or use `json_object`"))?;
        bind(field, Constraint::JsonSchema(schema), strict == Some(true), fields, request)
    }
}

pub fn constrain(fields: &mut Fields, request: &mut Request) -> Result<()> {
    let Constraints { grammar, regex, json_schema, response_format } = fields.take()?;
    let text = |given: Option<String>| given.filter(|text| !text.is_empty());
    let constraints = [
        ("grammar", text(grammar).map(Constraint::Gbnf)),
        ("regex", text(regex).map(Constraint::Regex)),
        ("json_schema", json_schema.map(Constraint::JsonSchema)),
    ];
    for (field, constraint) in constraints {
        constraint.map_or(Ok(()), |constraint| bind(field, constraint, false, fields, request))?;
    }
    response_format.map_or(Ok(()), |format| format.bind("response_format", fields, request))?;
    if request.constraint.is_none() { name_unenforced_in_tools(fields, request) } else { Ok(()) }
}

fn bind(
    field: &'static str,
    constraint: Constraint,
    is_strict: bool,
    fields: &mut Fields,
    request: &mut Request,
) -> Result<()> {
    let unenforced =
        constraint.unenforced_keywords().map_err(|error| ApiError::invalid(field, error.to_string()))?;
    if let Some(keyword) = unenforced.first().filter(|_| is_strict) {
        let message =
            format!("the schema has a `{keyword}` that cannot be enforced. Remove that, or `strict`");
        return Err(ApiError::invalid(field, message));
    }
    unenforced.into_iter().for_each(|keyword| fields.ignore(format!("{field}.{keyword}")));
    if request.constraint.replace(constraint).is_some() {
        let message = "another field also constrains the reply. Give only one grammar, regex or schema";
        return Err(ApiError::invalid(field, message));
    }
    fields.names.add("constraint", field);
    name_unenforced_in_tools(fields, request)
}

fn name_unenforced_in_tools(fields: &mut Fields, request: &Request) -> Result<()> {
    request
        .unenforced_tool_keywords()?
        .into_iter()
        .for_each(|keyword| fields.ignore(format!("tools.{keyword}")));
    Ok(())
}
