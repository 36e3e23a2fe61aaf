//! The ways in which families write reasoning and tool calls.

use super::{gemma, harmony};
use crate::text::Tokenizer;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::text) struct Syntax {
    pub thinking: Option<Thinking>,
    /// The template knows the reasoning markers. Some models that never reason have them in their vocabulary.
    pub expects_thinking: bool,
    /// Past reasoning goes to the template as a part of the content.
    pub takes_thinking_parts: bool,
    pub calls: Option<CallSyntax>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::text) enum Thinking {
    Tags,
    Mistral,
    Gemma,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::text) enum CallSyntax {
    /// `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>`
    QwenJson,
    /// `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`
    QwenXml,
    /// `{"name": "f", "parameters": {"a": 1}}`, as the whole reply
    Llama,
    /// `[TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}]`
    MistralList,
    /// `[TOOL_CALLS]f[ARGS]{"a": 1}`, in some models with `[CALL_ID]…` after the name
    MistralArgs,
    /// `<|tool_call>call:f{a:1}<tool_call|>`
    Gemma,
    /// gpt-oss's messages, whose channels also carry the reasoning
    Harmony,
}

impl Syntax {
    /// A template writes past replies as the model writes new ones, so its source holds the markers.
    pub fn detect(source: &str, tokenizer: &Tokenizer) -> Self {
        let has = |markers: &[&str]| markers.iter().all(|marker| source.contains(marker));
        let has_key = |key: &str| has(&[&format!("\"{key}\"")]) || has(&[&format!("\\\"{key}\\\"")]);
        let calls = match () {
            () if has(&["<|start|>", "<|channel|>", "<|message|>"]) => Some(CallSyntax::Harmony),
            () if has(&["<|tool_call>"]) => Some(CallSyntax::Gemma),
            () if has(&["[TOOL_CALLS]", "[ARGS]"]) => Some(CallSyntax::MistralArgs),
            () if has(&["[TOOL_CALLS]"]) => Some(CallSyntax::MistralList),
            () if has(&["<tool_call>", "<function=", "<parameter="]) => Some(CallSyntax::QwenXml),
            () if has(&["<tool_call>"]) && has_key("arguments") && !has(&["<arg_key>"]) => {
                Some(CallSyntax::QwenJson)
            }
            () if has(&["<|start_header_id|>", "ipython"])
                && has_key("parameters")
                && !has(&["<function="]) =>
            {
                Some(CallSyntax::Llama)
            }
            () => None,
        };
        let kinds = Thinking::ALL.into_iter().filter(|_| calls != Some(CallSyntax::Harmony));
        let in_source = kinds.clone().find(|kind| has(&[kind.open()]) || has(&[kind.close()]));
        let in_vocabulary = kinds.clone().find(|kind| tokenizer.vocabulary.id(kind.close()).is_some());
        Self {
            thinking: in_source.or(in_vocabulary),
            expects_thinking: in_source.is_some(),
            takes_thinking_parts: has(&["'thinking'"]) || has_key("thinking"),
            calls,
        }
    }

    /// Those of its markers that a vocabulary may have as control tokens.
    pub fn markers(self) -> impl Iterator<Item = &'static str> {
        let calls = self.calls.map_or(&[][..], CallSyntax::markers);
        self.thinking.into_iter().flat_map(Thinking::markers).chain(calls.iter().copied())
    }

    /// Those of every syntax.
    pub fn all_markers() -> impl Iterator<Item = &'static str> {
        use CallSyntax::{Gemma, Harmony, Llama, MistralArgs, QwenJson};
        let calls = [QwenJson, Llama, MistralArgs, Gemma, Harmony].into_iter().flat_map(CallSyntax::markers);
        Thinking::ALL.into_iter().flat_map(Thinking::markers).chain(calls.copied())
    }
}

impl CallSyntax {
    fn markers(self) -> &'static [&'static str] {
        match self {
            Self::QwenJson | Self::QwenXml => &["<tool_call>", "</tool_call>"],
            Self::Llama => &["<|python_tag|>"],
            Self::MistralList | Self::MistralArgs => &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
            Self::Gemma => &["<|tool_call>", "<tool_call|>", gemma::QUOTE],
            Self::Harmony => harmony::MARKERS,
        }
    }
}

impl Thinking {
    const ALL: [Self; 3] = [Self::Gemma, Self::Mistral, Self::Tags];

    pub fn open(self) -> &'static str {
        match self {
            Self::Tags => "<think>",
            Self::Mistral => "[THINK]",
            Self::Gemma => "<|channel>thought",
        }
    }

    pub fn close(self) -> &'static str {
        self.closers()[1]
    }

    /// With and without the newline that templates put before it.
    pub(super) fn closers(self) -> &'static [&'static str; 2] {
        match self {
            Self::Tags => &["\n</think>", "</think>"],
            Self::Mistral => &["\n[/THINK]", "[/THINK]"],
            Self::Gemma => &["\n<channel|>", "<channel|>"],
        }
    }

    /// The newlines between the reasoning and the content.
    pub fn gap(self) -> &'static str {
        if self == Self::Tags { "\n\n" } else { "" }
    }

    fn markers(self) -> [&'static str; 2] {
        [self.open().trim_end_matches("thought"), self.close()]
    }
}
