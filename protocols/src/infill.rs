//! Filling in the middle: llama-server's `/infill`, and `suffix` elsewhere.

use schemars::JsonSchema;
use sconce::Infill;
use serde::Deserialize;

use crate::error::{ApiError, Result};
use crate::fields::{Fields, required};
use crate::{Plan, Served, llama};

#[derive(Deserialize, JsonSchema)]
pub struct InfillFields {
    /// What stands before the gap.
    #[schemars(required)]
    input_prefix: Option<String>,
    /// What stands after it.
    #[schemars(required)]
    input_suffix: Option<String>,
    /// The start of what fills it.
    #[serde(default)]
    prompt: String,
    /// Other files of the project.
    #[serde(default)]
    input_extra: Vec<File>,
    /// Has no effect: the editor cuts the reply.
    n_indent: Option<i64>,
    /// Has no effect: the editor closes the connection.
    t_max_predict_ms: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
struct File {
    filename: Option<String>,
    text: String,
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let given: InfillFields = fields.take()?;
    for (name, hint) in [("n_indent", given.n_indent), ("t_max_predict_ms", given.t_max_predict_ms)] {
        if hint.is_some_and(|hint| hint > 0) {
            fields.ignore(name);
        }
    }
    let mut infill = Infill::default();
    infill.prefix = required("input_prefix", given.input_prefix)?;
    infill.suffix = required("input_suffix", given.input_suffix)?;
    infill.middle = given.prompt;
    let named = |file: File| (file.filename.unwrap_or_else(|| "tmp".into()), file.text);
    infill.files = given.input_extra.into_iter().map(named).collect();
    llama::complete(served, fields, vec![prompt(served, infill)?])
}

pub fn between(served: &Served, prefix: String, suffix: String) -> Result<Vec<u32>> {
    let mut infill = Infill::default();
    infill.prefix = prefix;
    infill.suffix = suffix;
    prompt(served, infill).map_err(|mut error: ApiError| {
        error.field.get_or_insert_with(|| "suffix".into());
        error
    })
}

fn prompt(served: &Served, mut infill: Infill) -> Result<Vec<u32>> {
    infill.context = Some(served.engine.context_for(&served.model));
    Ok(served.model.infill_prompt(&infill)?)
}
