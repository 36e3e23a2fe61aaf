//! Jinja, set up as transformers sets it up for chat templates.

use std::fmt::{self, Write};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value};
use regex_automata::meta::Regex;

use super::python;
use super::tojson::tojson;
use crate::error::{Result, error};

/// Has no file ending, so nothing is escaped as HTML.
const NAME: &str = "chat template";

/// Instructions in one rendering. Some templates are quadratic in the number of messages.
const FUEL: u64 = 50_000_000;
const OUT_OF_FUEL: &str =
    "the model's chat template takes too long over this conversation. Send fewer messages";

pub(in crate::text) fn compile(source: &str) -> Result<Environment<'static>> {
    let build = || {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_formatter(python::print);
        environment.add_filter("string", python::string);
        environment.add_filter("tojson", tojson);
        // Templates guard with `tools is iterable`, which is false of Python's `None`.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        // Python's Jinja reads every kind of line ending as a newline.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        environment.add_template_owned(NAME, without_changes_to_lists(&without_generation_tags(&source)))?;
        Ok(environment)
    };
    build().map_err(|cause: Error| {
        error!(
            InvalidModel[ChatTemplate],
            "the model's chat template does not compile: {cause}. Give another"
        )
    })
}

pub(in crate::text) fn render(environment: &Environment<'_>, variables: Value) -> Result<String> {
    environment.get_template(NAME).and_then(|template| template.render(variables)).map_err(|cause| {
        let mut causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source());
        match causes.find_map(|cause| cause.downcast_ref::<Refusal>()) {
            Some(refusal) => error!(
                InvalidRequest,
                "the model's chat template refuses this conversation: {refusal}. Change the messages to suit it"
            ),
            None if cause.kind() == ErrorKind::OutOfFuel => error!(InvalidRequest, "{OUT_OF_FUEL}"),
            None => error!(
                Unsupported[ChatTemplate],
                "the model's chat template failed: {cause}. Give another"
            ),
        }
    })
}

/// Such a rendering is not worth trying again.
pub(super) fn is_out_of_fuel(error: &crate::Error) -> bool {
    error.to_string().contains(OUT_OF_FUEL)
}

/// `{% generation %}` only marks text for training. `with` is a block that, like it, just has a scope.
fn without_generation_tags(source: &str) -> String {
    const TAG: &str = "generation";
    if !source.contains("endgeneration") {
        return source.to_owned();
    }
    let tags = Regex::new(r"\{%[-+]?\s*(?:end)?generation\s*[-+]?%\}").expect("the pattern is valid");
    let mut rewritten = String::new();
    let mut copied = 0;
    for tag in tags.find_iter(source) {
        rewritten.push_str(&source[copied..tag.start()]);
        rewritten.push_str(&source[tag.range()].replace(TAG, "with"));
        copied = tag.end();
    }
    rewritten + &source[copied..]
}

/// Lists cannot be changed here, so `append` and `pop(0)` on a namespace's list become assignments of a new one.
fn without_changes_to_lists(source: &str) -> String {
    if !source.contains(".append(") {
        return source.to_owned();
    }
    let change = r"\{%[-+]?\s*set (\w+) = (\w+\.\w+)\.(?:append\((\w+)\)|pop\(0\))\s*[-+]?%\}";
    let changes = Regex::new(change).expect("the pattern is valid");
    let mut rewritten = String::new();
    let mut copied = 0;
    for change in changes.captures_iter(source) {
        let (Some(target), Some(list), Some(whole)) =
            (change.get_group(1), change.get_group(2), change.get_match())
        else {
            continue;
        };
        let (target_name, list_name) = (&source[target], &source[list]);
        rewritten += &source[copied..target.start];
        rewritten += &match change.get_group(3) {
            Some(item) => format!("{list_name} = {list_name} + [{}]", &source[item]),
            None => format!("{target_name} = {list_name}[0] %}}{{% set {list_name} = {list_name}[1:]"),
        };
        copied = source[..whole.end()].rfind(')').map_or(whole.end(), |at| at + 1);
    }
    rewritten + &source[copied..]
}

/// What a template raised on purpose, as opposed to a fault in it.
#[derive(Debug)]
struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_end_matches('.'))
    }
}

impl std::error::Error for Refusal {}

fn raise_exception(message: String) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Refusal(message)))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| Error::new(ErrorKind::InvalidOperation, format!("{format:?} is not a date format")))?;
    Ok(text)
}
