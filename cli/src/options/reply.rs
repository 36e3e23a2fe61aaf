//! What `run` and `chat` ask of a reply.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sconce::{Chat, Constraint, Message, ReasoningFormat, Request};
use serde_json::{Map, Value};

use super::SamplingArgs;
use crate::text_file;

#[derive(clap::Args)]
#[command(next_help_heading = "Reply")]
pub struct ReplyArgs {
    /// The most tokens to generate [default: until the model stops]
    #[arg(short = 'n', long, aliases = ["n-predict", "predict"], value_name = "N", allow_negative_numbers = true)]
    max_tokens: Option<i64>,
    /// End the reply before this text; may be repeated
    #[arg(short = 'r', long, alias = "reverse-prompt", value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Go on past the model's end-of-generation tokens
    #[arg(long)]
    ignore_eos: bool,
    /// Repeat an earlier run's choices [default: -1, a fresh seed]
    #[arg(short, long, allow_negative_numbers = true, value_parser = seed, default_value = "-1", hide_default_value = true)]
    seed: std::option::Option<u64>,
    /// Variables for the chat template, such as {"enable_thinking": false}
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Whether the model reasons first (-rea) [default: as its template says]
    #[arg(long, value_name = "MODE", value_parser = ["on", "off", "auto"])]
    reasoning: Option<String>,
    /// The most tokens of reasoning; -1 for no limit
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    reasoning_budget: Option<i64>,
    /// deepseek keeps reasoning apart from the reply, none leaves it there between tags, and deepseek-legacy does both
    #[arg(long, value_name = "FORMAT", default_value = "deepseek")]
    reasoning_format: ReasoningFormat,
    #[command(flatten)]
    constraint: ConstraintArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct ConstraintArgs {
    /// Hold the reply to a JSON Schema
    #[arg(short, long, value_name = "SCHEMA", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    json_schema: Option<Value>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    json_schema_file: Option<PathBuf>,
    /// Hold the reply to a GBNF grammar
    #[arg(long, value_name = "GBNF")]
    grammar: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    grammar_file: Option<PathBuf>,
    /// Hold the reply to a regular expression
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    regex: Option<String>,
}

fn seed(text: &str) -> Result<Option<u64>, &'static str> {
    if text == "-1" {
        Ok(None)
    } else {
        text.parse().map(Some).map_err(|_| "give a whole number, or -1 for a fresh seed")
    }
}

impl ReplyArgs {
    /// The conversation, with the template's variables.
    pub fn chat(&self, messages: Vec<Message>) -> Chat {
        let mut chat = Chat::new(messages);
        chat.variables
            .extend(self.chat_template_kwargs.iter().flatten().map(|(k, v)| (k.clone(), v.clone())));
        if let Some(mode @ ("on" | "off")) = self.reasoning.as_deref() {
            chat.variables.insert("enable_thinking".into(), (mode == "on").into());
        }
        chat
    }

    /// Sampling flags go over the request's own settings.
    pub fn apply(&self, request: &mut Request) -> Result<()> {
        request.max_tokens = self.max_tokens.and_then(|count| count.try_into().ok());
        request.sampling = self.sampling.over(request.sampling.clone());
        request.seed = self.seed;
        request.reasoning_budget =
            request.reasoning_budget.or(self.reasoning_budget.and_then(|it| it.try_into().ok()));
        request.reasoning_format = self.reasoning_format;
        request.ignore_eos = self.ignore_eos;
        request.stop.clone_from(&self.stop);
        request.constraint = self.constraint.read()?;
        Ok(())
    }
}

impl ConstraintArgs {
    fn read(&self) -> Result<Option<Constraint>> {
        if let Some(path) = &self.json_schema_file {
            let schema = serde_json::from_str(&text_file::read(path)?);
            let schema = schema.with_context(|| format!("{} is not JSON", path.display()))?;
            return Ok(Some(Constraint::JsonSchema(schema)));
        }
        let from_file = self.grammar_file.as_deref().map(text_file::read).transpose()?;
        Ok((self.json_schema.clone().map(Constraint::JsonSchema))
            .or(from_file.or(self.grammar.clone()).map(Constraint::Gbnf))
            .or(self.regex.clone().map(Constraint::Regex)))
    }
}
