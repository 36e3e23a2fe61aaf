//! The keywords about an object's properties.

use serde_json::{Map, Value as Json, json};

use super::lowering::{Lowering, malformed};
use super::{listed, pattern, resolve, subschemas};
use crate::Result;

impl<'a> Lowering<'a> {
    pub fn properties(&mut self, properties: &'a Json) -> Result<Json> {
        let properties = properties.as_object().ok_or_else(|| malformed("properties", "an object"))?;
        properties.iter().map(|(name, schema)| Ok((name, self.schema(schema)?))).collect()
    }

    pub fn object(&mut self, schema: &'a Json, lowered: &mut Map<String, Json>) -> Result<()> {
        let mut others = match schema.get("additionalProperties") {
            Some(others) => self.schema(others)?,
            None => (!self.closes_objects || !is_closable(schema)).into(),
        };
        if let Some(patterns) = schema.get("patternProperties") {
            let Json::Object(patterns) = self.properties(patterns)? else {
                unreachable!("it gives an object")
            };
            let translated =
                patterns.iter().map(|(key, value)| Some((pattern::exactly(key)?, value.clone())));
            match translated.collect::<Option<Map<_, _>>>() {
                Some(translated) if self.leaves.compiles_as_names(translated.keys())? => {
                    lowered.insert("patternProperties".into(), translated.into());
                }
                _ => {
                    self.unenforced.insert("patternProperties");
                    others = json!({ "anyOf": Json::from_iter(patterns.into_values().chain([others])) });
                }
            }
        }
        if let Some(names) = schema.get("propertyNames")
            && !self.property_names(resolve(names, self.root), lowered, &mut others)?
        {
            self.unenforced.insert("propertyNames");
        }
        self.counts(schema, lowered, others == false);
        if others != true {
            lowered.insert("additionalProperties".into(), others);
        }
        Ok(())
    }

    /// Gives whether it is enforced. `others` is the schema of the properties that are not listed.
    fn property_names(
        &mut self,
        names: &Json,
        lowered: &mut Map<String, Json>,
        others: &mut Json,
    ) -> Result<bool> {
        let has_patterns = lowered.contains_key("patternProperties");
        let own = lowered.get("properties").and_then(Json::as_object).cloned().unwrap_or_default();
        if let Some(allowed) = listed(names).or((*names == false).then_some(&[])) {
            if !has_patterns {
                let property = |name: &str| (name.to_owned(), own.get(name).unwrap_or(others).clone());
                lowered.insert(
                    "properties".into(),
                    allowed.iter().filter_map(Json::as_str).map(property).collect(),
                );
                *others = false.into();
            }
            return Ok(!has_patterns);
        }
        let is_more = ["allOf", "anyOf", "oneOf", "not"].iter().any(|keyword| names.get(keyword).is_some());
        let mut text = Map::new();
        let mut patterns = vec![];
        let mut unenforced = Default::default();
        self.leaves.string(names, &mut text, &mut patterns, &mut unenforced)?;
        if !text.is_empty() {
            let bound = |keyword| text.get(keyword).map(Json::to_string);
            let least = bound("minLength").unwrap_or("0".into());
            let most = bound("maxLength").unwrap_or_default();
            patterns.push(json!({ "pattern": format!("^(?s:.){{{least},{most}}}$") }));
        }
        // Names have room for one pattern.
        let Some(first) = patterns.first().and_then(|first| first["pattern"].as_str()) else {
            return Ok(!is_more && unenforced.is_empty());
        };
        if has_patterns || !own.is_empty() {
            return Ok(false);
        }
        lowered.insert("patternProperties".into(), json!({ first: std::mem::replace(others, false.into()) }));
        Ok(patterns.len() == 1 && !is_more && unenforced.is_empty())
    }

    /// llguidance counts only properties that are not listed, or one among optional ones.
    fn counts(&mut self, schema: &Json, lowered: &mut Map<String, Json>, has_no_others: bool) {
        let required: Vec<_> = required(schema).collect();
        let names = lowered.get("properties").and_then(Json::as_object).into_iter().flat_map(Map::keys);
        let optional = names.filter(|name| !required.contains(&name.as_str())).count() as u64;
        let is_closed = has_no_others && !lowered.contains_key("patternProperties");
        for keyword in ["minProperties", "maxProperties"] {
            let Some(count) = schema[keyword].as_u64() else { continue };
            let beyond = count.saturating_sub(required.len() as u64);
            let is_least = keyword == "minProperties";
            if if is_least { beyond == 0 } else { is_closed && beyond >= optional } {
                continue;
            }
            if optional == 0 || is_closed && beyond == 1 {
                lowered.insert(keyword.into(), count.into());
            }
            // A name that is not listed can be written twice.
            if !lowered.contains_key(keyword) || is_least && beyond > 1 && !is_closed {
                self.unenforced.insert(keyword);
            }
        }
    }
}

pub(super) fn required(schema: &Json) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str)
}

/// Makes a property required, if `schema` lists it.
pub(super) fn require(schema: &mut Json, name: &str) {
    if schema["properties"].get(name).is_some() && !required(schema).any(|own| own == name) {
        schema["required"] = required(schema).chain([name]).collect();
    }
}

/// Unlisted properties are forbidden where a schema lists some and says nothing of others, as in llama.cpp. Small
/// models would go on inventing them.
pub(super) fn is_closable(schema: &Json) -> bool {
    let Some(properties) = schema["properties"].as_object().filter(|properties| !properties.is_empty())
    else {
        return false;
    };
    required(schema).all(|name| properties.contains_key(name))
        && schema["minProperties"].as_u64().is_none_or(|least| least <= properties.len() as u64)
        && ["additionalProperties", "patternProperties"].iter().all(|key| schema.get(key).is_none())
}

/// Whether one object has its properties listed in several places. Closing each would leave none.
pub(super) fn are_combined(root: &Json) -> bool {
    let mut unseen = vec![root];
    while let Some(schema) = unseen.pop() {
        let has = |key: &str| schema.get(key).is_some();
        let parts = ["anyOf", "oneOf", "$ref"].into_iter().filter(|key| has(key)).count()
            + schema["allOf"].as_array().map_or(0, Vec::len)
            + usize::from(has("properties") || has("required"));
        if parts > 1 {
            return true;
        }
        unseen.extend(subschemas(schema));
    }
    false
}
