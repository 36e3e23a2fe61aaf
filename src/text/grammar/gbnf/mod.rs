//! Translates llama.cpp's GBNF into Lark, with exactly the same language.
//!
//! GBNF has no lexer, and a greedy one would change the meaning of `[a-z]+ "s"`. So a grammar without
//! recursion becomes one terminal, and any other has a terminal for each character.

mod endless;
mod parse;
mod runs;

use std::ops::RangeInclusive;

use super::budget::Optional;
use super::lark::{Lark, either};
use crate::error::{Result, ensure};
use crate::text::Tokenizer;

/// llguidance compiles references by recursion.
const MAX_DEPTH: usize = 160;

/// Code points or token ids.
type Set = Vec<RangeInclusive<u32>>;

#[derive(Debug, Clone)]
enum Expression {
    Character(Set),
    /// One or more of these characters, as a single terminal.
    Run(Set),
    Token(Set),
    Rule(usize),
    Sequence(Vec<Expression>),
    Choice(Vec<Expression>),
    Repeat(Box<Expression>, u32, Option<u32>),
}

/// Returns the name of the root, which is the first rule.
pub(super) fn translate(source: &str, tokenizer: &Tokenizer, lark: &mut Lark) -> Result<String> {
    let mut rules = parse::rules(source, tokenizer)?;
    let mut survey = Survey { rules: &rules, visits: vec![Visit::Never; rules.len()], is_regular: true };
    survey.visit(&Expression::Rule(0), 0)?;
    let is_regular = survey.is_regular;
    if !is_regular {
        endless::prune(&mut rules)?;
        runs::introduce(&mut rules);
    }
    let name = |_| if is_regular { lark.name().to_uppercase() } else { lark.name() };
    let names: Vec<String> = (0..rules.len()).map(name).collect();
    for (name, rule) in names.iter().zip(&rules) {
        lark.define(name, &write(rule, &names));
    }
    Ok(names[0].clone())
}

#[derive(Clone, Copy)]
enum Visit {
    Never,
    Open,
    Done(Optional),
}

struct Survey<'a> {
    rules: &'a [Expression],
    visits: Vec<Visit>,
    is_regular: bool,
}

impl Survey<'_> {
    fn visit(&mut self, expression: &Expression, depth: usize) -> Result<Optional> {
        ensure!(depth < MAX_DEPTH, InvalidRequest, "the grammar's rules are nested too deeply. Flatten them");
        Ok(match expression {
            Expression::Character(_) | Expression::Run(_) => Optional::NEVER,
            Expression::Token(_) => {
                self.is_regular = false;
                Optional::NEVER
            }
            &Expression::Rule(index) => match self.visits[index] {
                Visit::Never => {
                    self.visits[index] = Visit::Open;
                    let optional = self.visit(&self.rules[index], depth + 1)?;
                    self.visits[index] = Visit::Done(optional);
                    optional
                }
                Visit::Open => {
                    self.is_regular = false;
                    Optional::NEVER
                }
                Visit::Done(optional) => optional,
            },
            Expression::Sequence(parts) => {
                Optional::sequence(parts.iter().map(|part| self.visit(part, depth + 1)))?
            }
            Expression::Choice(parts) => {
                Optional::choice(parts.iter().map(|part| self.visit(part, depth + 1)))?
            }
            Expression::Repeat(part, least, _) => self.visit(part, depth + 1)?.repeated(*least),
        })
    }
}

fn write(expression: &Expression, names: &[String]) -> String {
    let write = |part| write(part, names);
    match expression {
        Expression::Character(set) => format!("/{}/", class(set)),
        Expression::Run(set) => format!("/{}+/", class(set)),
        Expression::Token(set) => {
            let ranges: Vec<String> =
                set.iter().map(|ids| format!("{}-{}", ids.start(), ids.end())).collect();
            format!("<[{}]>", ranges.join(","))
        }
        Expression::Rule(index) => names[*index].clone(),
        Expression::Sequence(parts) if parts.is_empty() => "\"\"".to_owned(),
        Expression::Sequence(parts) => parts.iter().map(write).collect::<Vec<_>>().join(" "),
        Expression::Choice(parts) => either(parts.iter().map(write)),
        Expression::Repeat(_, _, Some(0)) => "\"\"".to_owned(),
        Expression::Repeat(part, least, most) => {
            format!("({}){{{least},{}}}", write(part), most.map_or(String::new(), |most| most.to_string()))
        }
    }
}

fn class(set: &Set) -> String {
    let ranges = set.iter().map(|range| format!("\\x{{{:x}}}-\\x{{{:x}}}", range.start(), range.end()));
    format!("[{}]", ranges.collect::<String>())
}
