//! The ways in which families write reasoning and tool calls.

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
        let kinds = [Thinking::Gemma, Thinking::Mistral, Thinking::Tags];
        let in_source = kinds.into_iter().find(|kind| has(&[kind.open()]) || has(&[kind.close()]));
        let in_vocabulary = kinds.into_iter().find(|kind| tokenizer.vocabulary.id(kind.close()).is_some());
        Self {
            thinking: in_source.or(in_vocabulary),
            expects_thinking: in_source.is_some(),
            takes_thinking_parts: has(&["'thinking'"]) || has_key("thinking"),
            calls,
        }
    }
}

impl Thinking {
    pub fn open(self) -> &'static str {
        match self {
            Self::Tags => "<think>",
            Self::Mistral => "[THINK]",
            Self::Gemma => "<|channel>thought",
        }
    }

    pub fn close(self) -> &'static str {
        match self {
            Self::Tags => "</think>",
            Self::Mistral => "[/THINK]",
            Self::Gemma => "<channel|>",
        }
    }
}
