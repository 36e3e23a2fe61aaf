//! The forms of `not` that can be said without it.

use serde_json::{Map, Value as Json, json};

use super::lowering::Lowering;
use super::{ALL_TYPES, complement, listed, pattern, types};
use crate::Result;

pub(super) enum Negation {
    /// No value is left.
    Everything,
    Enforced,
    Unenforced,
}

impl Lowering<'_> {
    /// Takes what `excluded` accepts out of `schema`, which has so far become `lowered` and `also`.
    pub fn negation(
        &mut self,
        schema: &Json,
        excluded: &Json,
        lowered: &mut Map<String, Json>,
        also: &mut Vec<Json>,
    ) -> Result<Negation> {
        let mut keywords: Vec<_> =
            excluded.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
        keywords.retain(|keyword| !["title", "description", "type"].contains(keyword));
        let own = Some(types(schema, self.root)).filter(|own| !own.is_empty()).unwrap_or(ALL_TYPES.into());
        let unwanted_text = match (&keywords[..], excluded.get("type")) {
            ([], None) if *excluded == false => return Ok(Negation::Enforced),
            ([], None) => return Ok(Negation::Everything),
            ([], Some(_)) => return Ok(without_types(&own, &types(excluded, excluded), lowered)),
            (["required"], _) => return Ok(without_property(&excluded["required"], also)),
            (["pattern"], _) if own == ["string"] => excluded["pattern"].as_str().and_then(pattern::exactly),
            (["const" | "enum"], _) => {
                let values = listed(excluded).unwrap_or_default();
                if let Some(Json::Array(own)) = lowered.get_mut("enum") {
                    own.retain(|value| !values.contains(value));
                    return Ok(Negation::Enforced);
                }
                if !values.iter().all(|value| value.is_string() || value.is_null()) {
                    return Ok(Negation::Unenforced);
                }
                if values.contains(&Json::Null) {
                    without_types(&own, &["null"], lowered);
                }
                if !values.iter().any(Json::is_string) {
                    return Ok(Negation::Enforced);
                }
                Some(pattern::any_of(values.iter().filter_map(Json::as_str)))
            }
            _ => None,
        };
        let Some(rest) = unwanted_text.as_deref().and_then(complement::of) else {
            return Ok(Negation::Unenforced);
        };
        let rest = json!({ "pattern": rest });
        if !self.leaves.compiles_as_text(also.iter().chain([&rest]))? {
            return Ok(Negation::Unenforced);
        }
        also.push(rest);
        Ok(Negation::Enforced)
    }
}

fn without_types(own: &[&str], excluded: &[&str], lowered: &mut Map<String, Json>) -> Negation {
    if excluded.contains(&"integer") && !excluded.contains(&"number") && own.contains(&"number") {
        return Negation::Unenforced;
    }
    let is_excluded =
        |kind: &str| excluded.contains(&kind) || kind == "integer" && excluded.contains(&"number");
    lowered.insert("type".into(), own.iter().copied().filter(|kind| !is_excluded(kind)).collect());
    Negation::Enforced
}

fn without_property(required: &Json, also: &mut Vec<Json>) -> Negation {
    let Some([Json::String(name)]) = required.as_array().map(Vec::as_slice) else {
        return Negation::Unenforced;
    };
    also.push(json!({ "type": "object", "properties": { name: false } }));
    Negation::Enforced
}
