//! The keywords about strings and numbers. llguidance is asked which of them it can compile together.

use std::collections::{BTreeSet, HashMap};

use llguidance::api::ParserLimits;
use llguidance::panic_utils::catch_unwind;
use llguidance::{GrammarBuilder, JsonCompileOptions};
use serde_json::{Map, Value as Json, json};

use super::formats::{self, Format};
use super::lowering::malformed;
use super::pattern;
use crate::error::{Result, ensure};
use crate::text::grammar::budget;

/// Different ones in a schema. Each takes up to some milliseconds.
const MAX_TRIALS: usize = 2000;
/// llguidance spells bounds as 64-bit integers, so those beyond them are drawn in.
const LARGEST_BOUND: f64 = 9.2e18;
/// llguidance keeps a remainder of `multipleOf` in 32 bits.
const MAX_STEP_DIGITS: usize = 8;

type Unenforced = BTreeSet<&'static str>;

/// A keyword of the original, and a schema that enforces it or a part of it.
type Demand = (&'static str, Json);

#[derive(Default)]
pub(super) struct Leaves {
    /// Why each schema that was tried does not compile.
    faults: HashMap<String, Option<Fault>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    NoValue,
    Other,
}

impl Leaves {
    /// Lengths go to `lowered`, and each pattern to `patterns`.
    pub fn string(
        &mut self,
        schema: &Json,
        lowered: &mut Map<String, Json>,
        patterns: &mut Vec<Json>,
        unenforced: &mut Unenforced,
    ) -> Result<()> {
        let mut demands = vec![];
        if let Some(source) = schema.get("pattern") {
            let translated =
                pattern::translate(source.as_str().ok_or_else(|| malformed("pattern", "a string"))?);
            unenforced.extend((!translated.is_exact).then_some("pattern"));
            demands
                .extend(translated.patterns.into_iter().map(|part| ("pattern", json!({ "pattern": part }))));
        }
        demands.extend(copied(schema, &["minLength", "maxLength"]));
        match schema["format"].as_str().map(formats::find) {
            Some(Format::Text(format)) => demands.push(("format", json!({ "pattern": format }))),
            Some(Format::Spelled) if schema.get("pattern").or(schema.get("allOf")).is_some() => {}
            Some(Format::Spelled | Format::Unknown) => _ = unenforced.insert("format"),
            _ => {}
        }
        let is_plain = demands.len() == 1 && demands[0].0 == "format" || !demands.iter().any(is_pattern);
        for demand in if is_plain { demands } else { self.feasible("string", demands, unenforced)? } {
            match demand {
                _ if is_pattern(&demand) => patterns.push(demand.1),
                (keyword, _) => _ = lowered.insert(keyword.into(), schema[keyword].clone()),
            }
        }
        Ok(())
    }

    pub fn number(
        &mut self,
        schema: &Json,
        lowered: &mut Map<String, Json>,
        unenforced: &mut Unenforced,
    ) -> Result<()> {
        let mut demands = vec![];
        let range = schema["format"].as_str().map(formats::find);
        let limits = if let Some(Format::Integers(limits)) = range { Some(limits) } else { None };
        let sides = [["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"]];
        for (side, [inclusive, exclusive]) in sides.into_iter().enumerate() {
            // Draft 4 and OpenAPI 3.0 have a flag beside the bound.
            let keyword = if schema[exclusive] == true { exclusive } else { inclusive };
            let implied = limits.filter(|_| !schema[exclusive].is_number()).map(|limits| limits[side]);
            for (keyword, bound) in
                [(keyword, schema[inclusive].as_f64().or(implied)), (exclusive, schema[exclusive].as_f64())]
            {
                demands.extend(
                    bound.map(|bound| {
                        (keyword, json!({ keyword: bound.clamp(-LARGEST_BOUND, LARGEST_BOUND) }))
                    }),
                );
            }
        }
        if schema["multipleOf"]
            .as_f64()
            .is_some_and(|step| step.to_string().replace('.', "").len() > MAX_STEP_DIGITS)
        {
            unenforced.insert("multipleOf");
        } else {
            demands.extend(copied(schema, &["multipleOf"]));
        }
        if !demands.is_empty() {
            let kind = if schema["type"] == "integer" { "integer" } else { "number" };
            let kept = self.feasible(kind, demands, unenforced)?.into_iter();
            lowered.extend(kept.map(|(keyword, mut demand)| (keyword.to_owned(), demand[keyword].take())));
        }
        Ok(())
    }

    /// As many of `demands` as compile together, the first before the later ones.
    fn feasible(
        &mut self,
        kind: &str,
        demands: Vec<Demand>,
        unenforced: &mut Unenforced,
    ) -> Result<Vec<Demand>> {
        if self.fault(kind, demands.iter().map(|(_, demand)| demand))?.is_none() {
            return Ok(demands);
        }
        let mut kept: Vec<Demand> = vec![];
        for (keyword, demand) in demands {
            match self.fault(kind, kept.iter().map(|(_, kept)| kept).chain([&demand]))? {
                None => kept.push((keyword, demand)),
                // Then the schema has no value. But a format here may be narrower than its generator's.
                Some(Fault::NoValue) if keyword != "format" => kept.push((keyword, demand)),
                Some(_) => _ = unenforced.insert(keyword),
            }
        }
        Ok(kept)
    }

    /// Whether the patterns among `parts` do.
    pub fn compiles_as_text<'a>(&mut self, parts: impl Iterator<Item = &'a Json>) -> Result<bool> {
        Ok(self.fault("string", parts.filter(|part| part.get("pattern").is_some()))? != Some(Fault::Other))
    }

    /// llguidance also asks that no name matches two.
    pub fn compiles_as_names<'a>(&mut self, patterns: impl Iterator<Item = &'a String>) -> Result<bool> {
        const MAX_PATTERNS: usize = 64;
        let names: Map<_, _> = patterns.map(|pattern| (pattern.clone(), true.into())).collect();
        Ok(names.len() <= MAX_PATTERNS
            && self.fault("object", [&json!({ "patternProperties": names })])?.is_none())
    }

    fn fault<'a>(&mut self, kind: &str, parts: impl IntoIterator<Item = &'a Json>) -> Result<Option<Fault>> {
        let parts = Vec::from_iter(parts);
        for part in &parts {
            let names = part["patternProperties"].as_object().into_iter().flat_map(Map::keys);
            names.map(String::as_str).chain(part["pattern"].as_str()).try_for_each(budget::check_pattern)?;
        }
        let schema = json!({ "type": kind, "allOf": parts });
        ensure!(
            self.faults.len() < MAX_TRIALS,
            InvalidRequest,
            "the JSON schema has more than {MAX_TRIALS} different patterns and ranges. Use fewer"
        );
        Ok(*self.faults.entry(schema.to_string()).or_insert_with(|| {
            let builder = || GrammarBuilder::new(None, ParserLimits::default());
            let compile = || JsonCompileOptions::default().json_to_llg(builder(), schema).map(drop);
            let cause = catch_unwind(compile).err()?.to_string();
            Some(if cause.starts_with("Unsatisfiable") { Fault::NoValue } else { Fault::Other })
        }))
    }
}

fn is_pattern((_, demand): &Demand) -> bool {
    demand.get("pattern").is_some()
}

fn copied<'a>(schema: &'a Json, keywords: &'a [&'static str]) -> impl Iterator<Item = Demand> + 'a {
    keywords
        .iter()
        .filter(|keyword| !schema[keyword].is_null())
        .map(|&keyword| (keyword, json!({ keyword: schema[keyword] })))
}
