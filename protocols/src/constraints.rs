//! The fields that hold a reply to a schema, a pattern or a grammar.

use sconce::{Constraint, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::fields::Fields;

/// What OpenAI and Anthropic call the format of a reply.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Format {
    Text,
    JsonObject { schema: Option<Value> },
    JsonSchema { schema: Option<Value>, json_schema: Option<NamedSchema> },
}

#[derive(Deserialize)]
pub struct NamedSchema {
    schema: Option<Value>,
}

impl Format {
    /// `field` is where the format was given.
    pub fn bind(self, field: &'static str, fields: &mut Fields, request: &mut Request) -> Result<()> {
        let schema = match self {
            Self::Text => return Ok(()),
            Self::JsonObject { schema } => schema.unwrap_or_else(|| json!({ "type": "object" })),
            Self::JsonSchema { schema, json_schema } => {
                json_schema.and_then(|named| named.schema).or(schema).ok_or_else(|| {
                    ApiError::invalid(field, "it has no `schema`. Add one, or use `json_object`")
                })?
            }
        };
        bind(field, Constraint::JsonSchema(schema), fields, request)
    }
}

pub fn constrain(fields: &mut Fields, request: &mut Request) -> Result<()> {
    let text = |given: Option<String>| given.filter(|text| !text.is_empty());
    let constraints = [
        ("grammar", text(fields.get("grammar")?).map(Constraint::Gbnf)),
        ("regex", text(fields.get("regex")?).map(Constraint::Regex)),
        ("json_schema", fields.value("json_schema").cloned().map(Constraint::JsonSchema)),
    ];
    for (field, constraint) in constraints {
        constraint.map_or(Ok(()), |constraint| bind(field, constraint, fields, request))?;
    }
    let format = fields.get::<Format>("response_format")?;
    format.map_or(Ok(()), |format| format.bind("response_format", fields, request))
}

fn bind(
    field: &'static str,
    constraint: Constraint,
    fields: &mut Fields,
    request: &mut Request,
) -> Result<()> {
    if request.constraint.replace(constraint).is_some() {
        let message = "another field also constrains the reply. Give only one grammar, regex or schema";
        return Err(ApiError::invalid(field, message));
    }
    fields.names.add("constraint", field);
    Ok(())
}
