//! Refuses what would take minutes or gigabytes to compile. llguidance cannot be stopped meanwhile, and checks its own
//! limits only between steps, some of which are quadratic.

use regex_syntax::ast::{self, Ast, RepetitionKind, RepetitionRange};
use serde_json::Value as Json;

use crate::error::{Result, ensure};
use crate::text::Constraint;
use crate::text::reply::ReplyFormat;

/// Of a grammar or a regular expression, which takes some hundred times its size to compile.
const MAX_TEXT_BYTES: usize = 256 << 10;
/// Of the constraint's schema and the tools' together.
const MAX_SCHEMA_BYTES: usize = 1 << 20;
const MAX_PROPERTIES: usize = 20_000;
const MAX_OBJECT_PROPERTIES: usize = 2048;
const MAX_OPTIONAL_PARTS: usize = 1024;

pub(super) fn check(format: &ReplyFormat, constraint: Option<&Constraint>) -> Result<()> {
    let mut schemas: Vec<&Json> = format.tools.iter().map(|tool| &tool.parameters).collect();
    match constraint {
        None => {}
        Some(Constraint::JsonSchema(schema)) => schemas.push(schema),
        Some(Constraint::Gbnf(source)) => check_text("the grammar", source)?,
        Some(Constraint::Regex(pattern)) => check_pattern(pattern)?,
    }
    let bytes: usize = schemas.iter().map(|schema| schema.to_string().len()).sum();
    ensure!(
        bytes <= MAX_SCHEMA_BYTES,
        InvalidRequest,
        "the schemas are too large to enforce: they have {bytes} bytes, and the limit is {MAX_SCHEMA_BYTES}. Shorten them"
    );
    check_properties(schemas)
}

fn check_text(subject: &str, text: &str) -> Result<()> {
    ensure!(
        text.len() <= MAX_TEXT_BYTES,
        InvalidRequest,
        "{subject} is too large to enforce: it has {} bytes, and the limit is {MAX_TEXT_BYTES}. Shorten it",
        text.len()
    );
    Ok(())
}

/// Looks at every value, as a reference can make a schema of any.
fn check_properties(mut unseen: Vec<&Json>) -> Result<()> {
    let mut total = 0;
    while let Some(value) = unseen.pop() {
        unseen.extend(value.as_array().into_iter().flatten());
        unseen.extend(value.as_object().into_iter().flat_map(|object| object.values()));

        let count = value["properties"].as_object().map_or(0, |properties| properties.len());
        let count = count.max(value["required"].as_array().map_or(0, Vec::len));
        total += count;
        ensure!(
            count <= MAX_OBJECT_PROPERTIES && total <= MAX_PROPERTIES,
            InvalidRequest,
            "the schemas have too many properties to enforce. Use at most {MAX_OBJECT_PROPERTIES} in an object, and \
             {MAX_PROPERTIES} in all"
        );
    }
    Ok(())
}

/// Whoever compiles a pattern reports its faults of syntax.
pub(in crate::text) fn check_pattern(pattern: &str) -> Result<()> {
    check_text("the regular expression", pattern)?;
    ast::parse::Parser::new().parse(pattern).map_or(Ok(()), |tree| Optional::of_pattern(&tree).map(drop))
}

/// For an expression that can match nothing, how many optional parts it is made of. A run of those, such as `a?a?a?`,
/// takes the square of its length to compile.
#[derive(Clone, Copy)]
pub(super) struct Optional(Option<usize>);

impl Optional {
    pub const NEVER: Self = Self(None);

    pub fn sequence(parts: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let mut run = 0;
        let mut is_optional = true;
        for part in parts {
            let Self(count) = part?;
            run = count.map_or(0, |count| count.saturating_add(run));
            is_optional &= count.is_some();
            ensure!(
                run <= MAX_OPTIONAL_PARTS,
                InvalidRequest,
                "the constraint has more than {MAX_OPTIONAL_PARTS} optional parts in a row. Use a counted repetition, \
                 such as {{0,2000}}"
            );
        }
        Ok(Self(is_optional.then_some(run)))
    }

    pub fn choice(options: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let options: Vec<Self> = options.collect::<Result<_>>()?;
        Ok(Self(options.iter().filter_map(|option| Some(option.0?.max(1))).reduce(usize::saturating_add)))
    }

    pub fn repeated(self, least: u32) -> Self {
        Self(self.0.or((least == 0).then_some(1)))
    }

    /// The parser has limited the tree's depth.
    fn of_pattern(tree: &Ast) -> Result<Self> {
        use RepetitionRange::{AtLeast, Bounded, Exactly};
        Ok(match tree {
            Ast::Empty(_) | Ast::Flags(_) | Ast::Assertion(_) => Self(Some(0)),
            Ast::Group(group) => Self::of_pattern(&group.ast)?,
            Ast::Concat(parts) => Self::sequence(parts.asts.iter().map(Self::of_pattern))?,
            Ast::Alternation(options) => Self::choice(options.asts.iter().map(Self::of_pattern))?,
            Ast::Repetition(part) => Self::of_pattern(&part.ast)?.repeated(match part.op.kind {
                RepetitionKind::ZeroOrOne | RepetitionKind::ZeroOrMore => 0,
                RepetitionKind::OneOrMore => 1,
                RepetitionKind::Range(Exactly(least) | AtLeast(least) | Bounded(least, _)) => least,
            }),
            _ => Self::NEVER,
        })
    }
}
