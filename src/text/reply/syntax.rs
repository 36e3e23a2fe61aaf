//! How a model writes reasoning, content and tool calls. The parser and the grammar both follow it.

use super::harmony;
use super::pattern::{Kind, Lexeme, Pattern, spell};
use crate::text::Tokenizer;
use crate::text::added::Segment;

/// By default, plain text.
#[derive(Debug, Clone, Default)]
pub(in crate::text) struct Syntax {
    pub reasoning: Option<ReasoningSyntax>,
    pub content: ContentSyntax,
    pub calls: Option<CallSyntax>,
    /// gpt-oss's messages, whose headers vary too much to be read off a template.
    pub is_harmony: bool,
}

#[derive(Debug, Clone)]
pub(in crate::text) struct ReasoningSyntax {
    pub open: Pattern,
    /// The white space after `open`.
    pub space: String,
    pub close: Pattern,
    /// The white space between `close` and the content.
    pub gap: String,
    /// The template knows these markers. Some models that never reason have them in their vocabulary.
    pub is_expected: bool,
    /// Nothing opens it but the turn, and text that never comes to `close` is content.
    pub is_unannounced: bool,
}

/// Most models write their content bare.
#[derive(Debug, Clone, Default)]
pub(in crate::text) struct ContentSyntax {
    /// The usual one first.
    pub opens: Vec<Pattern>,
    /// The white space after one of `opens`, or at the start of the reply if there are none.
    pub space: String,
    pub closes: Vec<Pattern>,
}

/// Calls are an opener, a body, any more bodies each after one of `joints`, and `closing`.
#[derive(Debug, Clone, Default)]
pub(in crate::text) struct CallSyntax {
    /// At the start of the reply, or after the reasoning. Each holds the tool's name, unless the body does.
    pub openers: Vec<Pattern>,
    /// The same after content.
    pub openers_in_text: Vec<Pattern>,
    /// The white space before a body in braces: the first, and a later one.
    pub space: String,
    pub later_space: String,
    pub body: Body,
    /// None if a turn has one call.
    pub joints: Vec<Pattern>,
    /// All up to the token that ends the turn.
    pub closing: Pattern,
    /// How many lexemes at the start of `closing` end every call, and so start each joint too.
    pub tail_length: usize,
    /// How many of them are about calls. The rest ends any turn.
    pub own_length: usize,
    /// The white space after `closing`.
    pub last_space: String,
}

#[derive(Debug, Clone, Default)]
pub(in crate::text) enum Body {
    /// `{"a": 1}`
    #[default]
    Json,
    /// `{a:<|"|>text<|"|>}`: keys are bare, and strings lie unescaped between two of this marker.
    Quoted(String),
    /// `{"name": "f", "arguments": {"a": 1}}`
    Object(Object),
    /// `<parameter=a>1</parameter>` or `a=1`, for each argument
    Elements(Elements),
}

#[derive(Debug, Clone)]
pub(in crate::text) struct Object {
    /// `None` if the name is the key of the arguments.
    pub keys: Option<ObjectKeys>,
    /// All before the arguments, the white space after that, and all after them.
    pub head: Pattern,
    pub space: String,
    pub tail: Pattern,
}

#[derive(Debug, Clone)]
pub(in crate::text) struct ObjectKeys {
    pub name: String,
    pub arguments: String,
}

#[derive(Debug, Clone)]
pub(in crate::text) struct Elements {
    /// Every type has one. Strings may have a second, such as `<![CDATA[…]]>`.
    pub forms: Vec<Form>,
    /// Before the first element, between two, and after the last. Mostly empty.
    pub before: Pattern,
    pub between: Pattern,
    pub after: Pattern,
    /// The white space before each element but the first.
    pub gap: String,
    /// That before the call's tail where there are none.
    pub empty_space: String,
    /// Where arrays and objects are elements too, the key of an array's items.
    pub item_key: Option<String>,
}

/// How an argument of one type is written.
#[derive(Debug, Clone)]
pub(in crate::text) struct Form {
    /// As JSON Schema names it.
    pub kind: &'static str,
    /// It holds the key.
    pub open: Pattern,
    /// The white space after `open`.
    pub space: String,
    pub close: Pattern,
    /// The value is JSON or Python, and ends by itself. Otherwise it is bare text up to `close`.
    pub is_literal: bool,
}

impl Syntax {
    pub fn harmony() -> Self {
        Self { calls: Some(CallSyntax::default()), is_harmony: true, ..Self::default() }
    }

    /// The fixed texts of its patterns.
    pub fn marker_texts(&self) -> Vec<String> {
        if self.is_harmony {
            return harmony::MARKERS.iter().map(|&marker| marker.into()).collect();
        }
        let mut patterns = Vec::from_iter(self.content.opens.iter().chain(&self.content.closes));
        patterns.extend(self.reasoning.iter().flat_map(|reasoning| [&reasoning.open, &reasoning.close]));
        let mut texts = vec![];
        if let Some(calls) = &self.calls {
            // A token may end in white space.
            let ends = calls.all_openers().filter_map(|opener| opener.last().filter(|last| last.is_tag()));
            texts.extend(ends.map(|last| last.text.clone() + &calls.space));
            patterns.extend(calls.all_openers().chain(&calls.joints));
            patterns.push(&calls.closing);
            match &calls.body {
                Body::Json | Body::Object(_) => {}
                Body::Quoted(quote) => texts.push(quote.clone()),
                Body::Elements(elements) => {
                    patterns.extend([&elements.before, &elements.between, &elements.after]);
                    patterns.extend(elements.forms.iter().flat_map(|form| [&form.open, &form.close]));
                }
            }
        }
        texts.extend(patterns.into_iter().flat_map(|pattern| pattern.split(|it| !it.is_fixed())).map(spell));
        texts.retain(|text| !text.is_empty());
        texts
    }

    /// The parts of those texts that are no added tokens.
    pub fn plain_markers(&self, tokenizer: &Tokenizer) -> Vec<String> {
        let mut parts = vec![];
        for text in self.marker_texts() {
            parts.extend(tokenizer.added.split(&text, |_, _| true).filter_map(|segment| match segment {
                Segment::Text(range) => Some(text[range].to_owned()),
                Segment::Token(_) => None,
            }));
        }
        parts
    }

    /// The added tokens among its markers, in ascending order.
    pub fn marker_tokens(&self, tokenizer: &Tokenizer) -> Vec<u32> {
        let mut ids = vec![];
        for text in self.marker_texts() {
            for added in [&tokenizer.added, &tokenizer.added_after_normalizing] {
                ids.extend(added.split(&text, |_, _| true).filter_map(|segment| match segment {
                    Segment::Token(id) => Some(id),
                    Segment::Text(_) => None,
                }));
            }
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

impl CallSyntax {
    pub fn all_openers(&self) -> impl Iterator<Item = &Pattern> {
        self.openers.iter().chain(&self.openers_in_text)
    }

    pub fn tail(&self) -> &[Lexeme] {
        &self.closing[..self.tail_length]
    }

    /// Nothing but a tool's name tells its calls from an answer in JSON.
    pub fn is_bare(&self) -> bool {
        self.openers.iter().any(|opener| opener.is_empty())
    }
}

impl Elements {
    /// The usual one for a type.
    pub fn form(&self, kind: &str) -> &Form {
        self.forms.iter().find(|form| form.kind == kind).unwrap_or(&self.forms[0])
    }
}

impl Form {
    pub fn looks_like(&self, other: &Self) -> bool {
        self.open == other.open && self.close == other.close
    }

    /// How many lexemes of `open` precede the key.
    pub fn key_place(&self) -> usize {
        self.open.iter().take_while(|lexeme| lexeme.kind != Kind::Key).count()
    }
}
