//! Renders made-up replies, and cuts them down to what the model would write.

use serde_json::{Map, Value as Json, json};

use super::common_start;
use crate::text::reply::pattern::{Kind, Lexeme, Pattern, spell};
use crate::text::{Chat, Message, Tokenizer, ToolCall, end_tokens};

const USER: &str = "zqquestion";
pub(super) const CONTENT: &str = "zqcontent";
const REASONING: &str = "zqthought";
pub(super) const NAMES: [&str; 2] = ["zqtoola", "zqtoolb"];
/// Nine letters, as Mistral's templates demand.
const IDS: [&str; 2] = ["zqidentya", "zqidentyb"];
/// Of strings. They are in order, as some templates sort them.
pub(super) const KEYS: [&str; 2] = ["zqkeya", "zqkeyb"];
pub(super) const VALUES: [&str; 2] = ["zqvaluea", "zqvalueb"];
/// For each other type, its key and a value in JSON.
pub(super) const TYPED: [(&str, &str, &str); 6] = [
    ("integer", "zqkeyc", "7031"),
    ("number", "zqkeyd", "7031.5"),
    ("boolean", "zqkeye", "true"),
    ("array", "zqkeyf", "[7031]"),
    ("object", "zqkeyg", r#"{"inner": 7031}"#),
    ("null", "zqkeyh", "null"),
];
/// A string with all that a template might escape. It starts and ends in [`VALUES`].
pub(super) const AWKWARD: &str = "zqvaluea \"'\\\n<&> é zqvalueb";

#[derive(Clone)]
pub(super) struct Probes<'a> {
    pub render: &'a dyn Fn(&Chat) -> Option<String>,
    /// The question, with reasoning turned on.
    chat: Chat,
    /// What follows the question in the prompt.
    pub prompt: String,
    end_tokens: Vec<&'a str>,
    /// Once it is known.
    pub reasoning_close: Option<Pattern>,
}

impl<'a> Probes<'a> {
    pub fn new(render: &'a dyn Fn(&Chat) -> Option<String>, tokenizer: &'a Tokenizer) -> Self {
        let plain = Chat { variables: switches(true), ..Chat::new(vec![Message::user(USER)]) };
        let with_tools = Chat { tools: NAMES.map(tool).into(), ..plain.clone() };
        let (prompt, chat) = match render(&with_tools) {
            Some(prompt) => (Some(prompt), with_tools),
            None => (render(&plain), plain),
        };
        let own_ends =
            tokenizer.end_tokens.iter().filter_map(|&id| Some(tokenizer.vocabulary.get(id)?.0.trim()));
        Self {
            render,
            chat,
            prompt: prompt.as_deref().and_then(after_question).unwrap_or_default().into(),
            end_tokens: own_ends
                .filter(|end| !end.is_empty())
                .chain(end_tokens::WELL_KNOWN.iter().copied())
                .collect(),
            reasoning_close: None,
        }
    }

    pub fn chat(&self) -> &Chat {
        &self.chat
    }

    pub fn whole_prompt(&self) -> Option<String> {
        (self.render)(&self.chat)
    }

    pub fn without_reasoning(&self) -> Self {
        let mut probes =
            Self { chat: Chat { variables: switches(false), ..self.chat.clone() }, ..self.clone() };
        probes.prompt = probes.whole_prompt().as_deref().and_then(after_question).unwrap_or_default().into();
        probes
    }

    /// What follows the question where `message` answers it.
    pub fn turn(&self, message: Message) -> Option<Pattern> {
        let mut chat = Chat { add_generation_prompt: false, ..self.chat.clone() };
        chat.messages.push(message);
        Some(lex(after_question(&(self.render)(&chat)?)?))
    }

    /// The same without what the prompt has already said.
    pub fn reply(&self, message: Message) -> Option<Pattern> {
        let (turn, prompt) = (self.turn(message)?, lex(&self.prompt));
        let mut start = common_start(&turn, &prompt);
        // The prompt may have an instruction that past turns lack, before the same header.
        let is_role = |word: &&Lexeme| word.kind == Kind::Text && !word.space.contains('\n');
        if let Some(last) = prompt[start..].last().filter(|last| last.is_tag()) {
            let mut header = turn[start..].iter().take_while(|lexeme| lexeme.is_fixed());
            start += header.position(|lexeme| lexeme == last).map_or(0, |at| at + 1);
        } else if let [role] = &prompt[start..] {
            // Or it may have another name for the role.
            start += usize::from(is_role(&role) && turn.get(start).filter(is_role).is_some());
        }
        let mut reply = Pattern::from(&turn[start..]);
        if let Some(first) = reply.0.first_mut() {
            first.space = first.space.strip_prefix(trailing_space(&self.prompt)).unwrap_or_default().into();
        }
        Some(reply)
    }

    /// The same without the reasoning, which templates also write where it is empty.
    pub fn answer(&self, message: Message) -> Option<Pattern> {
        let reply = self.reply(message)?;
        let Some(close) = &self.reasoning_close else { return Some(reply) };
        let before = reply.iter().take_while(|it| it.is_fixed() || it.kind == Kind::Reasoning).count();
        let closed = reply[..before].windows(close.len()).position(|part| *part == **close);
        let mut answer = Pattern::from(&reply[closed.map_or(0, |at| at + close.len())..]);
        if let Some(first) = answer.0.first_mut().filter(|_| closed.is_some()) {
            first.space.clear();
        }
        Some(answer)
    }

    /// What follows the content of a turn without calls.
    pub fn end_of_content(&self) -> Pattern {
        let turn = self.turn(Message::assistant(CONTENT)).unwrap_or_default();
        let after = |turn: &[Lexeme]| Some(Pattern::from(&turn[place(turn, Kind::Content)? + 1..]));
        // Some templates leave the last turn open.
        let before_question = || {
            let mut chat = self.chat.clone();
            chat.messages.extend([Message::assistant(CONTENT), Message::user("Hi")]);
            let end = after(&lex(after_question(&(self.render)(&chat)?)?))?;
            Some(end.get(..1)?.into())
        };
        after(&turn).filter(|end| !end.is_empty()).or_else(before_question).unwrap_or_default()
    }

    /// How many of `lexemes` precede a token that ends the reply.
    pub fn length_before_end(&self, lexemes: &[Lexeme]) -> usize {
        let text = spell(lexemes);
        let end = self.end_tokens.iter().filter_map(|end| text.find(end)).min().unwrap_or(text.len());
        let ends = lexemes.iter().scan(0, |at, lexeme| {
            *at += lexeme.space.len() + lexeme.text.len();
            Some(*at)
        });
        ends.take_while(|&at| at <= end).count()
    }
}

pub(super) fn lex(text: &str) -> Pattern {
    let mut words = vec![(CONTENT, Kind::Content), (REASONING, Kind::Reasoning)];
    for (texts, kind) in [(NAMES, Kind::Name), (IDS, Kind::Id), (KEYS, Kind::Key), (VALUES, Kind::Value)] {
        words.extend(texts.map(|text| (text, kind)));
    }
    words.extend(TYPED.map(|(_, key, _)| (key, Kind::Key)));
    words.extend([("7031.5", Kind::Value), ("7031", Kind::Value)]);
    Pattern::lex(text, &words)
}

/// Of the first lexeme of a kind.
pub(super) fn place(lexemes: &[Lexeme], kind: Kind) -> Option<usize> {
    lexemes.iter().position(|lexeme| lexeme.kind == kind)
}

pub(super) fn place_of(lexemes: &[Lexeme], text: &str) -> Option<usize> {
    lexemes.iter().position(|lexeme| lexeme.text == text)
}

pub(super) fn trailing_space(text: &str) -> &str {
    &text[text.trim_ascii_end().len()..]
}

/// A turn with a call for each of `arguments`, which are at most two.
pub(super) fn calling(arguments: &[Json]) -> Message {
    let call =
        |(index, arguments): (usize, &Json)| ToolCall::new(IDS[index], NAMES[index], arguments.to_string());
    Message { tool_calls: arguments.iter().enumerate().map(call).collect(), ..Message::assistant("") }
}

/// Arguments with one string.
pub(super) fn plain_arguments(index: usize) -> Json {
    json!({ KEYS[index]: VALUES[index] })
}

pub(super) fn with_call(message: Message) -> Message {
    Message { tool_calls: calling(&[plain_arguments(0)]).tool_calls, ..message }
}

pub(super) fn reasoned(message: Message) -> Message {
    Message { reasoning: REASONING.into(), ..message }
}

fn after_question(text: &str) -> Option<&str> {
    Some(text.rsplit_once(USER)?.1)
}

/// The variables that turn reasoning on or off.
fn switches(is_on: bool) -> Map<String, Json> {
    ["enable_thinking", "thinking"].into_iter().map(|name| (name.into(), is_on.into())).collect()
}

/// It has every optional field, so that no template fails for want of one.
fn tool(name: &str) -> Json {
    let types = KEYS.map(|key| (key, "string")).into_iter().chain(TYPED.map(|(kind, key, _)| (key, kind)));
    let mut properties =
        Json::from_iter(types.map(|(key, kind)| (key, json!({ "type": kind, "description": "A" }))));
    properties[TYPED[3].1]["items"] = json!({ "type": "integer" });
    properties[TYPED[4].1]["properties"] = json!({ "inner": { "type": "integer", "description": "A" } });
    properties[TYPED[5].1]["type"] = "integer".into();
    let parameters = json!({ "type": "object", "properties": properties, "required": [] });
    json!({ "type": "function", "function": { "name": name, "description": "A tool", "parameters": parameters } })
}
