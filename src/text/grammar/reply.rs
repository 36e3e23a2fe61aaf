//! The grammar of a whole reply: free reasoning, then content or calls. It mirrors the reply parser.

use serde_json::{Value as Json, json};

use super::arguments::Arguments;
use super::gbnf;
use super::lark::{ANY, Lark, either, literal, regex, text_without};
use crate::error::{Error, Result};
use crate::text::reply::{CallSyntax, Opening, ReplyFormat, Tool};
use crate::text::schema::{self, Lowered};
use crate::text::{Constraint, Tokenizer, ToolChoice};

/// Whether there is nothing to enforce.
pub(super) fn is_free(format: &ReplyFormat, constraint: Option<&Constraint>) -> bool {
    match format.choice {
        _ if constraint.is_some() => false,
        _ if format.tools.is_empty() || format.syntax.calls.is_none() => true,
        ToolChoice::Auto => format.parallel_calls && !format.tools.iter().any(|tool| tool.is_strict),
        _ => false,
    }
}

/// `None` if the reply is free.
pub(super) fn grammar(
    tokenizer: &Tokenizer,
    format: &ReplyFormat,
    constraint: Option<&Constraint>,
) -> Result<Option<String>> {
    if is_free(format, constraint) {
        return Ok(None);
    }
    let tools = callable(format)?;
    tools
        .iter()
        .for_each(|(tool, lowered)| warn(&format!("the schema of the tool `{}`", tool.name), lowered));
    let mut writer = Writer { lark: Lark::default(), format, tools: &tools };
    let content = constraint.map(|constraint| writer.content(tokenizer, constraint)).transpose()?;
    let start = if format.is_harmony() {
        writer.harmony(content)?
    } else {
        format!("{} {}", writer.reasoning(), writer.answer(content))
    };
    Ok(Some(writer.lark.finish(&start)))
}

/// The tools that a reply may call, each with its schema as its calls are held to it.
pub(super) fn callable(format: &ReplyFormat) -> Result<Vec<(&Tool, Lowered)>> {
    let is_chosen = |tool: &Tool| !matches!(&format.choice, ToolChoice::Named(name) if *name != tool.name);
    let tools =
        format.tools.iter().enumerate().filter(|(_, tool)| format.calls().is_some() && is_chosen(tool));
    let mut callable = vec![];
    for (index, tool) in tools {
        let field = format!("tools[{index}].function.parameters");
        let mut lowered = schema::lower(&tool.parameters)
            .map_err(|error| Error::in_field(&field, format_args!("cannot be enforced: {error}")))?;
        match format.calls() {
            Some(CallSyntax::QwenXml) => lowered.unenforced.extend(Arguments::beyond_xml(&lowered.schema)),
            Some(CallSyntax::Gemma) => lowered.unenforced.extend(Arguments::beyond_gemma(&lowered.schema)),
            _ => {}
        }
        if let Some(keyword) = lowered.unenforced.first().filter(|_| tool.is_strict) {
            let problem =
                format!("has a `{keyword}` that cannot be enforced. Remove that, or the tool's `strict`");
            return Err(Error::in_field(&field, problem));
        }
        callable.push((tool, lowered));
    }
    Ok(callable)
}

fn warn(subject: &str, lowered: &Lowered) {
    for keyword in &lowered.unenforced {
        tracing::warn!("{subject} has a `{keyword}` that cannot be enforced, so the reply may break it");
    }
}

struct Writer<'a> {
    lark: Lark,
    format: &'a ReplyFormat,
    tools: &'a [(&'a Tool, Lowered)],
}

impl Writer<'_> {
    fn content(&mut self, tokenizer: &Tokenizer, constraint: &Constraint) -> Result<String> {
        Ok(match constraint {
            Constraint::JsonSchema(schema) => {
                let lowered = schema::lower(schema)?;
                warn("the JSON schema", &lowered);
                self.lark.json(lowered.schema)
            }
            Constraint::Regex(pattern) => self.lark.terminal(&regex(unanchored(pattern))),
            Constraint::Gbnf(source) => gbnf::translate(source, tokenizer, &mut self.lark)?,
        })
    }

    fn must_call(&self) -> bool {
        matches!(self.format.choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    fn reasoning(&mut self) -> String {
        let syntax = self.format.syntax;
        let Some(thinking) = syntax.thinking.filter(|_| syntax.expects_thinking) else {
            return String::new();
        };
        let rest = self.lark.lazy(&format!("{ANY} {}", literal(thinking.close())));
        let gap =
            if thinking.gap().is_empty() { String::new() } else { self.lark.lazy(&literal(thinking.gap())) };
        match self.format.opening {
            Opening::Turn => format!("({} {rest} {gap})?", self.lark.lazy(&literal(thinking.open()))),
            Opening::Reasoning | Opening::WithinReasoning => format!("{rest} {gap}"),
            Opening::Content => String::new(),
        }
    }

    fn answer(&mut self, content: Option<String>) -> String {
        let Some(syntax) = self.format.calls() else {
            return content.unwrap_or_else(|| self.text_without_calls());
        };
        let opener = literal(syntax.opener().unwrap_or_default());
        let calls = self.calls(syntax, &opener);
        let opened = |lark: &mut Lark| {
            format!("{}{} {calls}", lark.lazy(&opener), if syntax == CallSyntax::Llama { "?" } else { "" })
        };
        match content {
            _ if self.must_call() => opened(&mut self.lark),
            Some(content) => either([opened(&mut self.lark), content]),
            None if syntax == CallSyntax::Llama => {
                let text =
                    format!(r"/\s{{0,8}}([^\s{{](?s:.*))?/ & {}", text_without(syntax.opener().as_slice()));
                either([opened(&mut self.lark), self.lark.terminal(&text)])
            }
            None => {
                either([format!("{} {calls}", self.lark.lazy(&format!("{ANY} {opener}"))), ANY.to_owned()])
            }
        }
    }

    fn text_without_calls(&mut self) -> String {
        let syntax = self.format.syntax.calls;
        let text = text_without(syntax.and_then(CallSyntax::opener).as_slice());
        let bare_call = format!(r#" & ~(/\s*\{{\s*"name"/ {ANY})"#);
        self.lark.terminal(&(text + if syntax == Some(CallSyntax::Llama) { &bare_call } else { "" }))
    }

    /// What follows the first opener.
    fn calls(&mut self, syntax: CallSyntax, opener: &str) -> String {
        let alternatives: Vec<String> =
            self.tools.iter().map(|(tool, lowered)| self.call(syntax, &tool.name, &lowered.schema)).collect();
        let call = self.lark.rule(&either(alternatives));
        let allows_more = self.format.parallel_calls && !matches!(self.format.choice, ToolChoice::Named(_));
        let more =
            |separator: &str| if allows_more { format!("({separator} {call})*") } else { String::new() };
        match syntax {
            CallSyntax::QwenJson | CallSyntax::QwenXml => format!("{call} {}", more(r#""\n<tool_call>""#)),
            CallSyntax::MistralList => format!(r#"/ ?\[/ {call} {} "]""#, more(r#"", ""#)),
            CallSyntax::MistralArgs | CallSyntax::Gemma => format!("{call} {}", more(opener)),
            CallSyntax::Llama | CallSyntax::Harmony => call,
        }
    }

    fn call(&mut self, syntax: CallSyntax, name: &str, parameters: &Json) -> String {
        let object = format!(r#"{{"name": "{name}", "arguments": "#);
        let (head, tail) = match syntax {
            CallSyntax::QwenJson => (literal(&format!("\n{object}")), "}\n</tool_call>"),
            CallSyntax::QwenXml => (literal(&format!("\n<function={name}>\n")), "</function>\n</tool_call>"),
            CallSyntax::MistralList => (literal(&object), "}"),
            CallSyntax::MistralArgs => {
                (format!(r#"{} ("[CALL_ID]" /[0-9A-Za-z]{{9}}/)? "[ARGS]""#, literal(name)), "")
            }
            CallSyntax::Gemma => (literal(&format!("call:{name}")), "<tool_call|>"),
            CallSyntax::Harmony => {
                let recipient = format!(" to=functions.{name}");
                let orders = [
                    format!("{recipient}<|channel|>commentary"),
                    format!("<|channel|>commentary{recipient}"),
                ];
                let orders = either(orders.iter().map(|order| literal(order)));
                (format!(r#"{orders} (" json" | " <|constrain|>json")? "<|message|>""#), "")
            }
            // All of it is JSON, so that the lexer can leave open whether it is a call or constrained content.
            CallSyntax::Llama => {
                let properties = json!({ "name": { "const": name }, "parameters": parameters });
                let call = json!({ "type": "object", "properties": properties, "required": ["name", "parameters"], "additionalProperties": false });
                return self.lark.json(schema::standalone(call, parameters));
            }
        };
        let arguments = match syntax {
            CallSyntax::QwenXml => Arguments::new(&mut self.lark, parameters).xml(),
            CallSyntax::Gemma => Arguments::new(&mut self.lark, parameters).gemma(),
            _ => self.lark.json(parameters.clone()),
        };
        let id = if syntax == CallSyntax::MistralList { r#"/, "id": "[0-9A-Za-z]{9}"/?"# } else { "" };
        format!("{} {arguments} {id} {}", self.lark.terminal(&head), literal(tail))
    }

    fn harmony(&mut self, content: Option<String>) -> Result<String> {
        let text = text_without(&["<|end|>", "<|call|>", "<|return|>"]);
        let is_constrained = content.is_some();
        let content = content.unwrap_or_else(|| self.lark.terminal(&text));
        if self.format.opening != Opening::Turn {
            if self.must_call() {
                let problem = "requires a call, which this model cannot add to a message that has begun";
                return Err(Error::in_field(
                    "tool_choice",
                    format_args!("{problem}. Remove the last message"),
                ));
            }
            return Ok(content);
        }
        let body = self.lark.terminal(&format!(r#"{text} "<|end|><|start|>assistant""#));
        let message = |channel: &str| format!(r#"("<|channel|>{channel}<|message|>" {body})?"#);
        // Commentary is content too.
        let preamble = if is_constrained || self.must_call() { String::new() } else { message("commentary") };
        let answer = (!self.must_call()).then(|| format!(r#""<|channel|>final<|message|>" {content}"#));
        let call = self.format.calls().map(|syntax| self.calls(syntax, ""));
        Ok(format!("{} {preamble} {}", message("analysis"), either(answer.into_iter().chain(call))))
    }
}

/// The whole content must match in any case.
fn unanchored(pattern: &str) -> &str {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    let is_escape = |rest: &str| (rest.len() - rest.trim_end_matches('\\').len()) % 2 == 1;
    pattern.strip_suffix('$').filter(|rest| !is_escape(rest)).unwrap_or(pattern)
}
