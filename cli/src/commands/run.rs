//! `sconce run`

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use sconce::{
    EncodeOptions, Engine, EngineOptions, Event, FinishReason, Image, Logprob, Message, Model, Purpose,
    Request,
};
use serde_json::json;

use crate::options::{DraftArgs, EngineArgs, ModelArgs, ReplyArgs, SystemArgs, TokenIds};
use crate::prompt::PromptArgs;
use crate::{WrongCall, arguments, image_file, output};

/// The room that a long prompt is given for its reply, without -n and -c.
const REPLY_ROOM: usize = 2048;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    prompt: PromptArgs,
    /// The prompt as token ids; nothing is added to them
    #[arg(long, value_name = "IDS", conflicts_with_all = ["prompt", "file", "system_message"])]
    tokens: Option<TokenIds>,
    /// An image to ask about: PNG, JPEG, WebP, GIF or BMP; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with_all = ["tokens", "raw"])]
    image: Vec<String>,
    #[command(flatten)]
    system: SystemArgs,
    /// Continue the text as it is, without the chat template (-no-cnv)
    #[arg(long, conflicts_with = "system_message")]
    raw: bool,
    /// Print one JSON object instead of the streamed text
    #[arg(long)]
    json: bool,
    /// With --json, report the K most likely tokens at each position
    #[arg(long, value_name = "K", default_value_t = 0, requires = "json")]
    logprobs: usize,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    reply: ReplyArgs,
    #[command(flatten)]
    draft: DraftArgs,
}

#[derive(Default)]
struct Reply {
    text: String,
    reasoning: String,
    tokens: Vec<u32>,
    logprobs: Vec<Vec<Logprob>>,
    reason: Option<FinishReason>,
    /// Until the first token, and from then on.
    times: [Duration; 2],
}

impl Args {
    /// Whether the model's name was a guess.
    fn take_model(&mut self) -> Result<bool> {
        self.prompt.take_model(&mut self.model, self.tokens.is_some())
    }

    /// llama.cpp takes several with commas between.
    fn images(&self) -> Result<Vec<Image>> {
        let lists = self.image.iter().map(|text| match Path::new(text).exists() {
            true => vec![text.as_str()],
            false => text.split(',').collect(),
        });
        lists.flatten().map(|path| image_file::read(Path::new(path))).collect()
    }
}

pub fn run(mut args: Args) -> Result<()> {
    args.take_model()?;
    let mut args: Args = arguments::reparse(&args.model.settings()?, &[])?;
    let is_guess = args.take_model()?;
    let explain = |_: &anyhow::Error| {
        if is_guess {
            let word = args.model.name();
            output::note(format_args!(
                "`{word}` is taken for the model. If it is the prompt, give it with -p"
            ));
        }
    };
    let text = if args.tokens.is_some() { String::new() } else { args.prompt.read().inspect_err(explain)? };
    let system = args.system.read()?;
    let mut question = Message::user(text);
    question.images = args.images()?;
    let started = Instant::now();
    let model = args.model.open(args.tokens.is_none()).inspect_err(explain)?;
    let mut request = request(&args, &model, system, question).inspect_err(explain)?;
    args.reply.apply(&mut request)?;
    request.logprobs = args.logprobs;
    request.reuse_prefix = false;
    let prompt = request.prompt_tokens();

    let mut options = engine_options(&args, &model, &request);
    args.draft.apply(&mut options)?;
    // Before the weights load, which can take minutes.
    request.check(&model, &options)?;
    let mut engine = pollster::block_on(Engine::new(&model, &options))?;
    tracing::info!(
        "loaded in {:.2?}, context {}, {:?}",
        started.elapsed(),
        engine.context(),
        request.sampling
    );
    let seed = engine.submit(request)?.seed;
    if !args.json {
        output::status(format_args!("{} on {}, seed {seed}", args.model.describe(&model), engine.device()));
    }

    let mut reply = Reply::default();
    let outcome = generate(&mut engine, &mut reply, !args.json, model.tokenizer().is_ok());
    if !args.json && !reply.tokens.is_empty() && !reply.text.ends_with('\n') {
        output::line("")?;
    }
    outcome?;
    if reply.reason == Some(FinishReason::ContextFull) {
        output::note(format_args!(
            "the reply is cut short: the context of {} tokens is full (-c)",
            engine.context()
        ));
    }
    if args.json {
        return output::line(reply.to_json(&prompt, seed, &engine.device()));
    }
    let stats = engine.stats();
    let guesses = if stats.drafted > 0 {
        format!("; {} of {} guesses were right", stats.accepted, stats.drafted)
    } else {
        String::new()
    };
    output::status(reply.speeds(prompt.len()) + &guesses);
    Ok(())
}

fn request(args: &Args, model: &Model, system: Option<String>, question: Message) -> Result<Request> {
    model.ensure_serves(Purpose::Generation)?;
    let raw = |prompt| {
        let mut request = Request::new(prompt);
        request.sampling = model.sampling();
        Ok(request)
    };
    if let Some(TokenIds(ids)) = &args.tokens {
        return raw(ids.clone());
    }
    let tokenizer = model.tokenizer()?;
    if !args.raw && (model.has_chat_template() || system.is_some() || !question.images.is_empty()) {
        if question.content.is_empty() && question.images.is_empty() {
            return Err(WrongCall(
                "the prompt is empty. Give it as an argument, with -f FILE, or on standard input",
            )
            .into());
        }
        let messages: Vec<_> = system.iter().map(Message::system).chain([question]).collect();
        return Ok(Request::chat(model, &args.reply.chat(messages))?);
    }
    if !args.raw {
        output::note("this model has no chat template, so it continues the text as it is (--raw)");
    }
    raw(tokenizer.encode(&question.content, &EncodeOptions::default())?)
}

fn engine_options(args: &Args, model: &Model, request: &Request) -> EngineOptions {
    let mut options = args.engine.options(model);
    let trained = model.context_length();
    match options.context {
        Some(context) if context > trained => {
            output::note(format_args!(
                "the model was trained for {trained} tokens, and may ramble beyond them"
            ));
        }
        Some(_) => {}
        None => {
            let wanted =
                request.prompt_tokens().len().saturating_add(request.max_tokens.unwrap_or(REPLY_ROOM).max(1));
            options.least_context = options.least_context.max(wanted);
        }
    }
    options
}

fn generate(engine: &mut Engine, reply: &mut Reply, stream: bool, has_text: bool) -> Result<()> {
    let mut thoughts = output::Thoughts::default();
    while !engine.is_idle() {
        let started = Instant::now();
        let events = pollster::block_on(engine.step())?;
        reply.times[usize::from(!reply.tokens.is_empty())] += started.elapsed();
        for event in events {
            match event {
                Event::Token { token, text, reasoning, logprobs, .. } => {
                    reply.reasoning += &reasoning;
                    if stream {
                        thoughts.write(&reasoning);
                        if !text.is_empty() {
                            thoughts.end();
                        }
                        output::write(if has_text { text.clone() } else { format!("{token} ") })?;
                    }
                    reply.text += &text;
                    reply.tokens.push(token);
                    reply.logprobs.push(logprobs);
                }
                Event::Finished { reason, .. } => reply.reason = Some(reason),
                Event::Failed { error, .. } => return Err(error.into()),
                _ => {}
            }
        }
    }
    Ok(())
}

impl Reply {
    fn to_json(&self, prompt: &[u32], seed: u64, device: &str) -> serde_json::Value {
        let entry = |entry: &Logprob| json!({ "id": entry.token, "logprob": entry.logprob });
        let logprobs: Vec<Vec<_>> =
            self.logprobs.iter().map(|list| list.iter().map(entry).collect()).collect();
        json!({
            "text": self.text,
            "reasoning": self.reasoning,
            "prompt_tokens": prompt,
            "tokens": self.tokens,
            "seed": seed,
            "device": device,
            "finish_reason": if self.reason == Some(FinishReason::Stop) { "stop" } else { "length" },
            "logprobs": logprobs,
        })
    }

    fn speeds(&self, prompt: usize) -> String {
        let part = |name: &str, count: usize, timed: usize, time: Duration| {
            let rate = if timed > 0 {
                format!(", {:.1} tok/s", timed as f64 / time.as_secs_f64())
            } else {
                String::new()
            };
            format!("{name}: {count} token{}{rate}", if count == 1 { "" } else { "s" })
        };
        // The first token comes with the prompt.
        let reply = part("reply", self.tokens.len(), self.tokens.len().saturating_sub(1), self.times[1]);
        format!("{}; {reply}", part("prompt", prompt, prompt, self.times[0]))
    }
}
