//! The grammar of a whole reply: free reasoning, then content or calls. It mirrors the reply parser.

use std::collections::HashMap;

use super::calls::CallWriter;
use super::elements::ElementWriter;
use super::gbnf;
use super::lark::{ANY, Lark, either, literal, regex, text_without};
use super::patterns::{Words, led_by};
use super::quoted::QuotedWriter;
use crate::error::{Error, Result};
use crate::text::reply::pattern::{Lexeme, Pattern, spell};
use crate::text::reply::syntax::{Body, CallSyntax};
use crate::text::reply::{Opening, ReplyFormat, Tool};
use crate::text::schema::{self, Lowered};
use crate::text::{Constraint, Tokenizer, ToolChoice};

/// Whether there is nothing to enforce.
pub(super) fn is_free(format: &ReplyFormat, constraint: Option<&Constraint>) -> bool {
    constraint.is_none() && !format.restricts_calls()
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
    let mut writer = Writer {
        lark: Lark::default(),
        format,
        tools: &tools,
        is_constrained: constraint.is_some() && !format.must_call(),
    };
    let content = constraint.map(|constraint| writer.content(tokenizer, constraint)).transpose()?;
    let start = if format.syntax.is_harmony {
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
        match format.calls().map(|calls| &calls.body) {
            Some(Body::Elements(it)) => {
                lowered.unenforced.extend(ElementWriter::unenforced(it, &lowered.schema))
            }
            Some(Body::Quoted(_)) => lowered.unenforced.extend(QuotedWriter::unenforced(&lowered.schema)),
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
    /// The reply may have content that follows a constraint.
    is_constrained: bool,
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

    fn allows_more_calls(&self) -> bool {
        self.format.parallel_calls && !matches!(self.format.choice, ToolChoice::Named(_))
    }

    fn reasoning(&mut self) -> String {
        let Some(syntax) =
            self.format.syntax.reasoning.as_ref().filter(|it| it.is_expected && !it.is_unannounced)
        else {
            return String::new();
        };
        let close = literal(&syntax.close.text());
        let rest = self.lark.lazy(&format!("{ANY} {close}"));
        // Otherwise it is a part of free text, or the lead of a call.
        let is_framed = !self.format.syntax.content.opens.is_empty() && !self.format.must_call();
        let gap = if syntax.gap.is_empty() || !(self.is_constrained || is_framed) {
            String::new()
        } else {
            self.lark.lazy(&literal(&syntax.gap))
        };
        match self.format.opening {
            Opening::Turn => {
                let open = self.lark.lazy(&literal(&spell(&syntax.open)));
                format!("(({open} {rest} | {}) {gap})?", self.lark.lazy(&close))
            }
            Opening::Reasoning | Opening::WithinReasoning => format!("{rest} {gap}"),
            Opening::AfterReasoning | Opening::Answer | Opening::Content => String::new(),
        }
    }

    fn answer(&mut self, content: Option<String>) -> String {
        let frame = &self.format.syntax.content;
        let opens = frame.opens.iter().filter(|_| self.format.opening != Opening::Content);
        let opens =
            Vec::from_iter(opens.map(|open| self.lark.lazy(&Words::default().exact(open, &frame.space))));
        let open = if opens.is_empty() { String::new() } else { either(opens) };
        let Some(syntax) = self.format.calls() else {
            return format!("{open} {}", content.unwrap_or_else(|| self.text_without_calls()));
        };
        let tools =
            Vec::from_iter(self.tools.iter().map(|(tool, lowered)| (tool.name.as_str(), &lowered.schema)));
        let allows_more = self.allows_more_calls();
        let calls = CallWriter::new(&mut self.lark, syntax, &tools, allows_more);
        let mut options = vec![];
        // Where free content has no opener, its own rule has those calls that may also follow text.
        let is_free = content.is_none() && !self.format.must_call();
        let is_own =
            |opener: &&Pattern| !(is_free && open.is_empty() && syntax.openers_in_text.contains(opener));
        for opener in self.openers(syntax).iter().copied().filter(is_own) {
            options.push(self.calls_at_start(&calls, opener));
        }
        if is_free {
            options.push(format!("{open} {}", self.text_then_calls(syntax, &calls)));
        } else if let Some(content) = content.filter(|_| !self.format.must_call()) {
            options.push(format!("{open} {content}"));
        }
        either(options)
    }

    /// Those that may stand where the answer starts.
    fn openers<'a>(&self, syntax: &'a CallSyntax) -> Vec<&'a Pattern> {
        let is_in_text = self.format.opening == Opening::Content && !syntax.openers_in_text.is_empty();
        match syntax.is_bare() {
            true => syntax.all_openers().collect(),
            false => if is_in_text { &syntax.openers_in_text } else { &syntax.openers }.iter().collect(),
        }
    }

    fn calls_at_start(&mut self, calls: &CallWriter<'_>, opener: &Pattern) -> String {
        let lead = self.lead(opener);
        if opener.is_empty() {
            return format!("{lead} {}", calls.bare(&mut self.lark));
        }
        let opener = led_by("", opener);
        if !self.is_distinct(&opener[0]) {
            return calls.after(&mut self.lark, &opener, Some(&lead));
        }
        let tag = self.lark.lazy(&format!("{lead} {}", literal(&opener[0].text)));
        format!("{tag} {}", calls.after(&mut self.lark, &opener[1..], None))
    }

    /// The white space before the first call. Templates differ in it by what precedes.
    fn lead(&self, opener: &Pattern) -> String {
        let syntax = &self.format.syntax;
        let openers = syntax.calls.iter().flat_map(CallSyntax::all_openers);
        let mut spaces = openers.map(Pattern::lead).chain(syntax.reasoning.iter().map(|it| &*it.gap));
        let own = Some(opener.lead()).filter(|lead| !lead.contains('\n')).unwrap_or_default();
        let mut leads = vec![literal(own)];
        // Constrained content may start with white space of its own.
        if !self.is_constrained {
            leads.extend(spaces.any(|space| space.contains('\n')).then(|| r"/\n{1,2}/".into()));
            let starts_turn = self.format.opening == Opening::Turn && syntax.content.opens.is_empty();
            leads.extend(starts_turn.then(|| literal(&format!("{}{own}", syntax.content.space))));
        }
        either(leads)
    }

    /// Whether only a call starts with it.
    fn is_distinct(&self, first: &Lexeme) -> bool {
        let syntax = &self.format.syntax;
        let reasoning = syntax.reasoning.iter().flat_map(|reasoning| [&reasoning.open, &reasoning.close]);
        let mut others = syntax.content.opens.iter().chain(&syntax.content.closes).chain(reasoning);
        first.is_tag() && others.all(|other| other[0] != *first)
    }

    /// How many lexemes of an opener leave no doubt that a call follows.
    fn trigger_length(&self, opener: &Pattern) -> usize {
        if self.is_distinct(&opener[0]) {
            1
        } else {
            opener.iter().take_while(|lexeme| lexeme.is_fixed()).count()
        }
    }

    /// What the parser would take for the start of a call in text.
    fn triggers(&self, syntax: &CallSyntax) -> Vec<String> {
        let trigger = |opener: &Pattern| Words::default().loose(&opener[..self.trigger_length(opener)]);
        syntax.openers_in_text.iter().map(trigger).collect()
    }

    fn text_then_calls(&mut self, syntax: &CallSyntax, calls: &CallWriter<'_>) -> String {
        if syntax.is_bare() {
            let text =
                format!(r"/\s{{0,8}}([^\s{{](?s:.*))?/ & ~({ANY} {} {ANY})", either(self.triggers(syntax)));
            let tagged = syntax.openers_in_text.iter().map(|opener| self.calls_at_start(calls, opener));
            let tagged = Vec::from_iter(tagged);
            return either(tagged.into_iter().chain([self.lark.terminal(&text)]));
        }
        let mut options = vec![ANY.to_owned()];
        // Openers with one trigger share its terminal, as only one of two lazy ones would match.
        let mut terminals = HashMap::new();
        for (opener, trigger) in syntax.openers_in_text.iter().zip(self.triggers(syntax)) {
            let text =
                terminals.entry(trigger).or_insert_with_key(|it| self.lark.lazy(&format!("{ANY} {it}")));
            let rest = &opener[self.trigger_length(opener)..];
            options.push(format!("{text} {}", calls.after(&mut self.lark, rest, None)));
        }
        either(options)
    }

    fn text_without_calls(&mut self) -> String {
        let Some(syntax) = &self.format.syntax.calls else { return ANY.into() };
        let mut calls =
            Vec::from_iter(self.triggers(syntax).iter().map(|trigger| format!("{ANY} {trigger}")));
        if let Body::Object(object) = &syntax.body
            && syntax.is_bare()
        {
            let before_name = object.head.iter().take_while(|lexeme| lexeme.is_fixed()).count();
            calls.push(format!(r"/\s*/ {}", Words::default().loose(&object.head[..before_name])));
        }
        if calls.is_empty() {
            ANY.into()
        } else {
            self.lark.terminal(&format!("{ANY} & ~({} {ANY})", either(calls)))
        }
    }

    /// One call, from the recipient on.
    fn harmony_call(&mut self) -> String {
        let call = |(tool, lowered): &(&Tool, Lowered)| {
            let recipient = format!(" to=functions.{}", tool.name);
            let orders =
                [format!("{recipient}<|channel|>commentary"), format!("<|channel|>commentary{recipient}")];
            let orders = either(orders.iter().map(|order| literal(order)));
            let header = format!(r#"{orders} (" json" | " <|constrain|>" " "? "json")? "<|message|>""#);
            format!("{} {}", self.lark.terminal(&header), self.lark.json(lowered.schema.clone()))
        };
        either(self.tools.iter().map(call))
    }

    fn harmony(&mut self, content: Option<String>) -> Result<String> {
        let text = text_without(&["<|end|>", "<|call|>", "<|return|>"]);
        let is_constrained = content.is_some();
        let content = content.unwrap_or_else(|| self.lark.terminal(&text));
        if self.format.opening != Opening::Turn {
            if self.format.must_call() {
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
        let preamble =
            if is_constrained || self.format.must_call() { String::new() } else { message("commentary") };
        let answer =
            (!self.format.must_call()).then(|| format!(r#""<|channel|>final<|message|>" {content}"#));
        let call = self.format.calls().map(|_| self.harmony_call());
        Ok(format!("{} {preamble} {}", message("analysis"), either(answer.into_iter().chain(call))))
    }
}

/// The whole content must match in any case.
fn unanchored(pattern: &str) -> &str {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    let is_escape = |rest: &str| (rest.len() - rest.trim_end_matches('\\').len()) % 2 == 1;
    pattern.strip_suffix('$').filter(|rest| !is_escape(rest)).unwrap_or(pattern)
}
