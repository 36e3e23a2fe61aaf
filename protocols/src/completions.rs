//! OpenAI's `/v1/completions`.

use schemars::JsonSchema;
use sconce::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use super::logprobs::Logprobs;
use super::{Frame, Identity, Json, Plan, Streamer, Streaming, Writer, prompts, settings, with_run_details};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Refusal, count_within};
use crate::reply::{Reply, Scored, Token};

const OBJECT: &str = "text_completion";
const REFUSALS: &[Refusal] = &[("best_of", &["1"], "Ask for `n` choices with `logprobs`, and pick one")];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CompletionOptions {
    /// What follows the completion, for a model that fills in the middle.
    suffix: String,
    /// How many of the likeliest tokens to list.
    logprobs: Option<i64>,
    /// Repeats the prompt, and with `logprobs` scores it.
    echo: bool,
    /// Adds the ids to each choice.
    return_tokens: bool,
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.refuse(REFUSALS)?;
    let CompletionOptions { suffix, logprobs, echo: echoes, return_tokens } = fields.take()?;
    if echoes && !suffix.is_empty() {
        return Err(ApiError::invalid(
            "echo",
            "a prompt with a `suffix` cannot be repeated. Leave one of them out",
        ));
    }
    let prompts = prompts::read_raw(served, fields, &suffix)?;
    let mut request = settings::apply(served, fields, Request::default())?;
    let streaming = Streaming::read(fields, &mut request)?;
    let rivals = count_within("logprobs", logprobs, 0, settings::MAX_LOGPROBS)?;
    let logprobs = rivals.map(|rivals| Logprobs::request(&served.model, rivals, &mut request));
    request.prompt_logprobs = echoes && logprobs.is_some();
    let (requests, choices) = settings::choices(served, fields, request, prompts.ids)?;

    let echo = |(ids, text): (&[u32], Option<String>)| {
        Ok(Echo {
            text: text.map_or_else(|| served.model.tokenizer()?.decode(ids), Ok)?,
            first_token: ids[0],
        })
    };
    let echoes = requests.prompts().step_by(choices).zip(prompts.texts).filter(|_| echoes).map(echo);
    let output = Output {
        identity: Identity::new(served, "cmpl-"),
        logprobs,
        choices,
        echoes: echoes.collect::<Result<_>>()?,
        streaming,
        wants_tokens: return_tokens,
        offsets: vec![None; requests.prompts().len()],
    };
    Ok(Plan::generate(streaming.stream, requests, output))
}

struct Echo {
    text: String,
    /// Nothing predicts it, so it has no score.
    first_token: u32,
}

struct Output {
    identity: Identity,
    logprobs: Option<Logprobs>,
    /// For each prompt.
    choices: usize,
    /// One for each prompt, or none.
    echoes: Vec<Echo>,
    streaming: Streaming,
    wants_tokens: bool,
    /// For each streamed choice that has begun, the characters of its tokens so far.
    offsets: Vec<Option<usize>>,
}

fn finish_reason(reply: &Reply) -> &'static str {
    if reply.is_cut_short() { "length" } else { "stop" }
}

impl Output {
    /// The choice's `tokens`, after the echo if there is no `offset` yet. It moves `offset` past them.
    fn part(&self, choice: usize, reply: &Reply, tokens: &[Token], offset: &mut Option<usize>) -> Json {
        let echo = self.echoes.get(choice / self.choices).filter(|_| offset.is_none());
        let offset = offset.get_or_insert(0);
        let mut text = echo.map_or("", |echo| &echo.text).to_owned();
        text.extend(tokens.iter().map(|token| token.text.as_str()));
        let table = self.logprobs.as_ref().map_or(Value::Null.into(), |logprobs| {
            let mut table = Table::default();
            if let Some(echo) = echo {
                table.add(logprobs, echo.first_token, None, offset);
                for scored in &reply.scored_prompt {
                    table.add(logprobs, scored.id, Some(scored), offset);
                }
                // A start token or a space that the tokenizer put first is not in the text.
                let length = echo.text.chars().count();
                let added = std::mem::replace(offset, length).saturating_sub(length);
                table.text_offset.iter_mut().for_each(|start| *start = start.saturating_sub(added));
            }
            for Token { scored, .. } in tokens {
                table.add(logprobs, scored.id, Some(scored), offset);
            }
            table.into_json(logprobs)
        });
        let reason = reply.is_finished().then(|| finish_reason(reply));
        let part = json!({ "index": choice, "text": text, "logprobs": null, "finish_reason": reason });
        let mut part = Json::from(part).with("logprobs", table);
        if self.wants_tokens {
            part = part.with("tokens", Value::from_iter(tokens.iter().map(|token| token.scored.id)));
        }
        part
    }

    fn chunk(&mut self, choice: usize, reply: &Reply, tokens: &[Token]) -> Json {
        let mut offset = self.offsets[choice];
        let part = self.part(choice, reply, tokens, &mut offset);
        self.offsets[choice] = offset;
        self.identity.wrap(OBJECT, Json::list([part]))
    }
}

#[derive(Default)]
struct Table {
    ids: Vec<u32>,
    scores: Vec<Option<Scored>>,
    text_offset: Vec<usize>,
}

impl Table {
    fn into_json(self, logprobs: &Logprobs) -> Json {
        let namer = logprobs.clone();
        let ranker = logprobs.clone();
        let own: Vec<_> =
            self.scores.iter().map(|scored| scored.as_ref().map(|scored| scored.logprob)).collect();
        let rivals =
            self.scores.into_iter().map(move |scored| scored.map_or(Value::Null, |it| ranker.table(&it)));
        Json::object()
            .with("tokens", Json::list(self.ids.into_iter().map(move |id| Value::from(namer.name(id)))))
            .with("token_logprobs", Json::list(own.into_iter().map(Value::from)))
            .with("top_logprobs", Json::list(rivals))
            .with("text_offset", Json::list(self.text_offset.into_iter().map(Value::from)))
    }

    fn add(&mut self, logprobs: &Logprobs, id: u32, scored: Option<&Scored>, offset: &mut usize) {
        self.ids.push(id);
        self.scores.push(scored.cloned());
        self.text_offset.push(*offset);
        let starts_character = |byte: &&u8| !(0x80..0xc0).contains(*byte);
        *offset += logprobs.bytes(id).iter().filter(starts_character).count();
    }
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let identity = self.identity.clone();
        let choices = self.choices;
        Ok(identity.whole(OBJECT, replies, choices, move |index, reply| {
            self.part(index, reply, &reply.tokens, &mut None)
        }))
    }
}

impl Streamer for Output {
    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let chunk = self.chunk(choice, reply, &reply.tokens[reply.tokens.len() - 1..]);
        vec![Frame::Data(self.streaming.token_chunk(chunk, reply))]
    }

    fn prompt(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let part = json!({ "index": choice, "text": "", "logprobs": null, "finish_reason": null });
        let empty = self.identity.wrap(OBJECT, json!([part]).into());
        Vec::from_iter(self.streaming.progress_chunk(empty, &replies[choice]).map(Frame::Data))
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        vec![Frame::Data(with_run_details(self.chunk(choice, &replies[choice], &[]), &replies[choice]))]
    }

    fn end(&mut self, replies: &[Reply]) -> Vec<Frame> {
        let usage =
            self.streaming.wants_usage().then(|| self.identity.usage_chunk(OBJECT, replies, self.choices));
        usage.into_iter().chain([Frame::Done]).collect()
    }
}
