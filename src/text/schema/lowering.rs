//! Rewrites a JSON Schema in the keywords that grammars enforce, and lists those that had to be left out.
//!
//! Whatever the result accepts, the original accepts too, but for those keywords.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value as Json, json};

use super::leaves::Leaves;
use super::negation::Negation;
use super::references::References;
use super::{endless, listed, objects, overlap, resolve};
use crate::error::{Result, ensure, error};

/// Of schemas within schemas, references included. llguidance recurses over them.
const MAX_DEPTH: usize = 256;
/// Of the depths of all definitions together, which bounds the recursion in whatever order they are met.
const MAX_TOTAL_DEPTH: usize = 8192;
/// A set of so many values is enforced by listing its every order.
const MAX_SET_VALUES: usize = 5;

/// They compare the parts of a value with each other, or look at all of it twice.
const BEYOND_GRAMMARS: [&str; 9] = [
    "if",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
];

pub(in crate::text) struct Lowered {
    /// Its references all point into its own `$defs`.
    pub schema: Json,
    pub unenforced: BTreeSet<&'static str>,
}

pub(in crate::text) fn lower(root: &Json) -> Result<Lowered> {
    let mut lowering = Lowering {
        root,
        references: References::new(root),
        closes_objects: !objects::are_combined(root),
        definitions: vec![],
        positions: HashMap::new(),
        tags: vec![],
        leaves: Leaves::default(),
        unenforced: BTreeSet::new(),
        depth: Depth::default(),
    };
    let mut schema = lowering.schema(root)?;
    let Lowering { mut definitions, tags, unenforced, .. } = lowering;
    tags.into_iter().for_each(|(position, tag)| objects::require(&mut definitions[position], tag));
    endless::prune(&mut schema, &mut definitions)?;
    if !schema.is_object() {
        schema = json!({ "allOf": [schema] });
    }
    if !definitions.is_empty() {
        schema["$defs"] =
            definitions.into_iter().enumerate().map(|(at, body)| (at.to_string(), body)).collect();
    }
    Ok(Lowered { schema, unenforced })
}

pub(super) struct Lowering<'a> {
    pub root: &'a Json,
    references: References<'a>,
    pub closes_objects: bool,
    definitions: Vec<Json>,
    /// Among the definitions, by the original's address.
    positions: HashMap<*const Json, usize>,
    /// The property by which a union tells a definition from its others.
    tags: Vec<(usize, &'a str)>,
    pub leaves: Leaves,
    pub unenforced: BTreeSet<&'static str>,
    depth: Depth,
}

#[derive(Default)]
struct Depth {
    current: usize,
    /// Within the definition that is being lowered.
    deepest: usize,
    total: usize,
}

impl<'a> Lowering<'a> {
    pub fn schema(&mut self, schema: &'a Json) -> Result<Json> {
        if schema.is_boolean() {
            return Ok(schema.clone());
        }
        ensure!(
            schema.is_object(),
            InvalidRequest,
            "the JSON schema, or a part of it, is not an object. Give one such as {{\"type\": \"object\"}}"
        );
        self.depth.current += 1;
        self.depth.deepest = self.depth.deepest.max(self.depth.current);
        ensure!(
            self.depth.current <= MAX_DEPTH && self.depth.total <= MAX_TOTAL_DEPTH,
            InvalidRequest,
            "the JSON schema is nested too deeply: the limit is {MAX_DEPTH} levels, counting each `$ref`, and \
             {MAX_TOTAL_DEPTH} in all its definitions together. Flatten it"
        );
        let lowered = self.keywords(schema)?;
        self.depth.current -= 1;
        // OpenAPI 3.0's way to allow null.
        Ok(if schema["nullable"] == true {
            json!({ "anyOf": [lowered, { "type": "null" }] })
        } else {
            lowered
        })
    }

    pub fn list(&mut self, keyword: &str, schemas: &'a Json) -> Result<Vec<Json>> {
        let schemas = schemas.as_array().ok_or_else(|| malformed(keyword, "a list of schemas"))?;
        schemas.iter().map(|schema| self.schema(schema)).collect()
    }

    fn keywords(&mut self, schema: &'a Json) -> Result<Json> {
        let mut lowered = Map::new();
        let mut also = vec![];
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let value = match keyword.as_str() {
                // Beside a reference, it would make llguidance refuse a recursive one.
                "type" if schema.get("$ref").is_some() && self.target(schema)?["type"] == *value => {
                    continue;
                }
                "type" | "const" | "enum" | "minItems" | "maxItems" => value.clone(),
                // Draft 3 had it on the property itself.
                "required" if value.is_array() => value.clone(),
                "$ref" => format!("#/$defs/{}", self.define(schema)?).into(),
                "allOf" | "anyOf" | "prefixItems" => self.list(keyword, value)?.into(),
                "properties" => self.properties(value)?,
                "oneOf" => {
                    also.push(self.one_of(schema)?);
                    continue;
                }
                _ => {
                    self.unenforced.extend(BEYOND_GRAMMARS.into_iter().find(|known| known == keyword));
                    continue;
                }
            };
            lowered.insert(keyword.clone(), value);
        }
        let allows = |kinds: &[&str]| match &schema["type"] {
            Json::String(kind) => kinds.contains(&kind.as_str()),
            Json::Array(own) => own.iter().any(|own| kinds.iter().any(|kind| own == kind)),
            _ => true,
        };
        if allows(&["string"]) {
            self.leaves.string(schema, &mut lowered, &mut also, &mut self.unenforced)?;
        }
        if allows(&["number", "integer"]) {
            self.leaves.number(schema, &mut lowered, &mut self.unenforced)?;
        }
        if allows(&["array"]) {
            self.array(schema, &mut lowered, &mut also)?;
        }
        if allows(&["object"]) {
            self.object(schema, &mut lowered)?;
        }
        if let Some(excluded) = schema.get("not") {
            match self.negation(schema, resolve(excluded, self.root), &mut lowered, &mut also)? {
                Negation::Everything => return Ok(false.into()),
                Negation::Unenforced => _ = self.unenforced.insert("not"),
                Negation::Enforced => {}
            }
        }
        Ok(joined(lowered, also))
    }

    fn target(&self, schema: &Json) -> Result<&'a Json> {
        self.references.find(schema["$ref"].as_str().ok_or_else(|| malformed("$ref", "a string"))?)
    }

    /// Gives the position of what `schema` refers to.
    fn define(&mut self, schema: &Json) -> Result<usize> {
        let target = self.target(schema)?;
        if let Some(&position) = self.positions.get(&std::ptr::from_ref(target)) {
            return Ok(position);
        }
        let position = self.definitions.len();
        self.positions.insert(target, position);
        self.definitions.push(Json::Null);
        let outer = std::mem::replace(&mut self.depth.deepest, self.depth.current);
        self.definitions[position] = self.schema(target)?;
        self.depth.total += std::mem::replace(&mut self.depth.deepest, outer) - self.depth.current;
        Ok(position)
    }

    /// A grammar can only write any of the alternatives, which is the same unless they overlap.
    fn one_of(&mut self, schema: &'a Json) -> Result<Json> {
        let mut lowered = self.list("oneOf", &schema["oneOf"])?;
        let originals = schema["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
        let tag = schema["discriminator"]["propertyName"].as_str();
        // A tag that has a default is not `required`, but no client can read the value without it.
        for (alternative, tag) in lowered.iter_mut().filter_map(|alternative| Some((alternative, tag?))) {
            match endless::referred(alternative) {
                Some(position) => self.tags.push((position, tag)),
                None => objects::require(alternative, tag),
            }
        }
        if overlap::is_possible(originals, tag, self.closes_objects, self.root) {
            self.unenforced.insert("oneOf");
        }
        Ok(json!({ "anyOf": lowered }))
    }

    fn array(
        &mut self,
        schema: &'a Json,
        lowered: &mut Map<String, Json>,
        also: &mut Vec<Json>,
    ) -> Result<()> {
        // Older drafts list a tuple's members in `items`.
        let is_old_tuple = schema["items"].is_array();
        if is_old_tuple {
            lowered.insert("prefixItems".into(), self.list("items", &schema["items"])?.into());
        }
        if let Some(rest) = schema.get(if is_old_tuple { "additionalItems" } else { "items" }) {
            lowered.insert("items".into(), self.schema(rest)?);
        }
        if schema["uniqueItems"] == true && schema["maxItems"].as_u64().is_none_or(|most| most > 1) {
            let values = listed(resolve(&schema["items"], self.root))
                .filter(|values| values.len() <= MAX_SET_VALUES && !lowered.contains_key("prefixItems"));
            match values {
                Some(values) => also.push(json!({ "enum": arrangements(values) })),
                None => _ = self.unenforced.insert("uniqueItems"),
            }
        }
        Ok(())
    }
}

/// One schema that asks for `own` and for all of `also`, with `allOf` only where it must.
fn joined(mut own: Map<String, Json>, also: Vec<Json>) -> Json {
    for part in also {
        match part {
            Json::Object(part) if part.len() == 1 && part.keys().all(|key| !own.contains_key(key)) => {
                own.extend(part)
            }
            part => own
                .entry("allOf")
                .or_insert(json!([]))
                .as_array_mut()
                .expect("it was lowered as a list")
                .push(part),
        }
    }
    own.into()
}

/// Every list of different `values`.
fn arrangements(values: &[Json]) -> Vec<Vec<&Json>> {
    let mut lists = vec![vec![]];
    let mut extended = 0;
    while let Some(list) = lists.get(extended).cloned() {
        lists.extend(
            values.iter().filter(|value| !list.contains(value)).map(|value| [&list[..], &[value]].concat()),
        );
        extended += 1;
    }
    lists
}

pub(super) fn malformed(keyword: &str, expected: &str) -> crate::Error {
    error!(InvalidRequest, "the JSON schema's `{keyword}` is not valid. Give {expected}")
}
