//! Whether a value that is written for one alternative of a `oneOf` could meet another too.

use serde_json::Value as Json;

use super::objects::{is_closable, required};
use super::{listed, resolve, types};

/// Each pair is compared, and more are taken to overlap.
const MAX_ALTERNATIVES: usize = 512;

/// `tag` names a property that all of them are written with.
pub(super) fn is_possible(
    alternatives: &[Json],
    tag: Option<&str>,
    closes_objects: bool,
    root: &Json,
) -> bool {
    if alternatives.len() > MAX_ALTERNATIVES {
        return true;
    }
    let shapes: Vec<_> = alternatives.iter().map(|schema| Shape::of(schema, root)).collect();
    let has_other_tag = |written: &Shape<'_>, other: &Shape<'_>| {
        required(written.schema).chain(tag).any(|name| {
            let [written, other] =
                [written, other].map(|shape| resolve(&shape.schema["properties"][name], root));
            have_no_common_value(written, other)
        })
    };
    let lacks_a_property = |Shape { schema, .. }: &Shape<'_>, other: &Shape<'_>| {
        let is_closed = schema["additionalProperties"] == false && schema.get("patternProperties").is_none()
            || closes_objects && is_closable(schema);
        is_closed && required(other.schema).any(|name| schema["properties"].get(name).is_none())
    };
    let misses = |written: &Shape<'_>, other: &Shape<'_>| {
        !written.types.is_empty()
            && !other.types.is_empty()
            && !written.types.iter().any(|kind| other.types.contains(kind))
            || have_no_common_value(written.schema, other.schema)
            || written.types == ["object"]
                && (has_other_tag(written, other) || lacks_a_property(written, other))
    };
    let others = |index| shapes.iter().enumerate().filter(move |(other, _)| *other != index);
    shapes.iter().enumerate().any(|(index, written)| others(index).any(|(_, other)| !misses(written, other)))
}

struct Shape<'a> {
    schema: &'a Json,
    /// With integers as numbers.
    types: Vec<&'a str>,
}

impl<'a> Shape<'a> {
    fn of(schema: &'a Json, root: &'a Json) -> Self {
        let types =
            types(schema, root).into_iter().map(|kind| if kind == "integer" { "number" } else { kind });
        Self { schema: resolve(schema, root), types: types.collect() }
    }
}

fn have_no_common_value(a: &Json, b: &Json) -> bool {
    const MAX_PAIRS: usize = 1024;
    let short = listed(a).zip(listed(b)).filter(|(a, b)| a.len() * b.len() <= MAX_PAIRS);
    short.is_some_and(|(a, b)| !a.iter().any(|value| b.contains(value)))
}
