//! Readies one call's requests for an engine.

use sconce::{Model, RequestGroup};

use crate::error::{ApiError, Result};

/// Compiles their grammar, which can take seconds. After that, an engine has no cause to refuse them.
pub fn compile(model: &Model, requests: &mut RequestGroup) -> Result<()> {
    let suspect = if requests.settings().constraint.is_some() { "constraint" } else { "tools" };
    requests.compile(model).map_err(|error| {
        let mut error = ApiError::from(error);
        if error.status.is_client_error() {
            error.field.get_or_insert_with(|| suspect.into());
        }
        error
    })
}
