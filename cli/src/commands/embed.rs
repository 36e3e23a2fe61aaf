//! `sconce embed`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use pollster::block_on;
use sconce::{EmbeddingOptions, Engine, Pooling};
use serde_json::{Value, json};

use crate::options::{EngineArgs, ModelArgs};
use crate::text_file::Reader;
use crate::{WrongCall, arguments, output, remedies};

const DEFAULT_EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
const DEFAULT_RERANKER: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
const NO_TEXTS: &str =
    "there is no text. Give texts as arguments, or one a line with -f FILE or on standard input";
/// Texts are read, run and printed a chunk at a time, so that a file may have any length.
const CHUNK_TEXTS: usize = 512;
const CHUNK_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.help(format!(
    "A GGUF file, a Hugging Face folder, or owner/name[:QUANT] on Hugging Face [default: {DEFAULT_EMBEDDER}; with \
     --query, {DEFAULT_RERANKER}]"
))))]
pub struct Args {
    /// A model, as for -m, if it looks like one; then the texts. Without any, each line of standard input is one
    #[arg(value_names = ["MODEL", "TEXT"], num_args = 1..)]
    words: Vec<String>,
    /// A text, whatever it looks like
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// A file with a text on each line, which follow the other texts; - for standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Rank the texts by how well they answer this, with a reranker
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,
    /// Print only the N best texts
    #[arg(long, value_name = "N", requires = "query")]
    top_n: Option<usize>,
    /// Keep the first N values of each embedding, scaled to length 1 again
    #[arg(long, value_name = "N", conflicts_with = "query")]
    dimensions: Option<usize>,
    /// Put one of the model's own prompts, such as `query`, before each text
    #[arg(long, value_name = "NAME", conflicts_with = "query")]
    prompt_name: Option<String>,
    /// Which tokens make an embedding: mean, cls or last [default: as the model's files say]
    #[arg(long, conflicts_with = "query")]
    pooling: Option<Pooling>,
    /// Cut a text that is too long for the model, which is otherwise an error
    #[arg(long)]
    truncate: bool,
    /// Print one JSON object, in the shape of the server's reply
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(mut args: Args) -> Result<()> {
    args.take_model();
    let mut args: Args = arguments::reparse(&args.model.settings()?, &[])?;
    args.take_model();
    let texts = Texts::open(&args)?;
    let model = args.model.open(true)?;
    let options = args.engine.options(&model);
    // Before the weights load, which can take minutes.
    match &args.query {
        Some(query) => model.rerank_requests(query, ["a"], true, &options)?,
        None => model.embedding_requests(["a"], &args.embedding_options(), &options)?,
    };
    let mut job = Job { engine: block_on(Engine::new(&model, &options))?, texts, elapsed: Duration::ZERO };
    if !args.json {
        output::status(format_args!("{} on {}", args.model.describe(&model), job.engine.device()));
    }
    match &args.query {
        Some(query) => job.rerank(query, &args)?,
        None => job.embed(&args)?,
    }
    tracing::info!("{} texts took {:.2?}", job.texts.count, job.elapsed);
    Ok(())
}

impl Args {
    fn take_model(&mut self) {
        if self.model.model.is_none()
            && self.words.first().is_some_and(|word| self.model.looks_like_model(word))
        {
            self.model.model = Some(self.words.remove(0));
        }
        self.model.default_to(if self.query.is_some() { DEFAULT_RERANKER } else { DEFAULT_EMBEDDER });
    }

    fn embedding_options(&self) -> EmbeddingOptions {
        let mut options = EmbeddingOptions::default();
        options.pooling = self.pooling;
        options.prompt_name.clone_from(&self.prompt_name);
        options.dimensions = self.dimensions;
        options.truncate = self.truncate;
        options
    }
}

struct Job {
    engine: Engine,
    texts: Texts,
    /// In the engine, tokenizing included.
    elapsed: Duration,
}

impl Job {
    /// Gives each text of the next chunk, with its index and its result. Empty at the end.
    fn next<T>(
        &mut self,
        work: impl FnOnce(&mut Engine, &[String]) -> sconce::Result<Vec<T>>,
    ) -> Result<Vec<(usize, String, T)>> {
        let first = self.texts.count;
        let chunk = self.texts.next_chunk()?;
        if chunk.is_empty() {
            return Ok(vec![]);
        }
        let started = Instant::now();
        let results = work(&mut self.engine, &chunk).map_err(|error| self.texts.locate(error, first))?;
        self.elapsed += started.elapsed();
        Ok((first..).zip(chunk).zip(results).map(|((index, text), result)| (index, text, result)).collect())
    }

    fn embed(&mut self, args: &Args) -> Result<()> {
        let options = args.embedding_options();
        let embed = |engine: &mut Engine, texts: &[String]| block_on(engine.embed(texts.to_vec(), &options));
        while let chunk @ [_, ..] = &self.next(embed)?[..] {
            for (index, _, embedding) in chunk {
                let list = serde_json::to_string(embedding)?;
                if args.json {
                    let before = if *index == 0 { r#"{"object":"list","data":["# } else { "," };
                    output::write(format_args!(
                        r#"{before}{{"object":"embedding","index":{index},"embedding":{list}}}"#
                    ))?;
                } else {
                    output::line(list.trim_matches(['[', ']']).replace(',', " "))?;
                }
            }
        }
        if args.json {
            let device = json!(self.engine.device());
            let seconds = self.elapsed.as_secs_f64();
            output::line(format_args!(r#"],"device":{device},"seconds":{seconds}}}"#))?;
        }
        Ok(())
    }

    fn rerank(&mut self, query: &str, args: &Args) -> Result<()> {
        let rerank =
            |engine: &mut Engine, texts: &[String]| block_on(engine.rerank(query, texts, args.truncate));
        let mut ranking = vec![];
        loop {
            let chunk = self.next(rerank)?;
            if chunk.is_empty() {
                break;
            }
            ranking.extend(chunk);
            // Stable, so that the earlier text wins a tie.
            ranking.sort_by(|a, b| b.2.total_cmp(&a.2));
            ranking.truncate(args.top_n.unwrap_or(usize::MAX));
        }
        if !args.json {
            return ranking
                .iter()
                .try_for_each(|(_, text, score)| output::line(format_args!("{score:.4}\t{text}")));
        }
        let results: Value = ranking
            .iter()
            .map(|(index, _, score)| json!({ "index": index, "relevance_score": score }))
            .collect();
        let device = self.engine.device();
        let seconds = self.elapsed.as_secs_f64();
        output::line(json!({ "object": "list", "results": results, "device": device, "seconds": seconds }))
    }
}

/// Those of the arguments, and then a file's lines.
struct Texts {
    arguments: Vec<String>,
    lines: Option<Reader>,
    /// How many have been read.
    count: usize,
}

impl Texts {
    fn open(args: &Args) -> Result<Self> {
        ensure!(
            args.words.is_empty() || args.prompt.is_empty(),
            WrongCall(
                "texts are given both as arguments and with -p, so their order is unclear. Use one of the two"
            )
        );
        let mut arguments = [&args.words[..], &args.prompt].concat();
        let lines = match &args.file {
            Some(path) => Some(Reader::open_or_stdin(path)?),
            None if args.words == ["-"] || arguments.is_empty() && !io::stdin().is_terminal() => {
                arguments.clear();
                Some(Reader::stdin())
            }
            None => None,
        };
        ensure!(lines.is_some() || !arguments.is_empty(), WrongCall(NO_TEXTS));
        Ok(Self { arguments, lines, count: 0 })
    }

    /// Empty at the end.
    fn next_chunk(&mut self) -> Result<Vec<String>> {
        let mut chunk = vec![];
        let mut bytes = 0;
        while chunk.len() < CHUNK_TEXTS && bytes < CHUNK_BYTES {
            let text = match (self.arguments.get(self.count), &mut self.lines) {
                (Some(argument), _) => Some(argument.clone()),
                (None, Some(lines)) => lines.read_line()?.transpose()?,
                (None, None) => None,
            };
            let Some(text) = text else { break };
            bytes += text.len();
            chunk.push(text);
            self.count += 1;
        }
        ensure!(self.count > 0, WrongCall(NO_TEXTS));
        Ok(chunk)
    }

    /// The library counts a chunk's texts from 0. This names the argument or the line in their place.
    fn locate(&self, error: sconce::Error, first: usize) -> anyhow::Error {
        let index = error.field().and_then(|field| field.split(['[', ']']).nth(1)?.parse::<usize>().ok());
        let Some(index) = index else { return error.into() };
        let place = match (self.lines.as_ref(), (first + index).checked_sub(self.arguments.len())) {
            (Some(lines), Some(line)) => format!("line {} of {}", line + 1, lines.name()),
            _ => format!("text {}", first + index + 1),
        };
        let message = remedies::describe(&error.into());
        match message.split_once(&format!(" {index} ")) {
            Some((_, rest)) => anyhow!("{place} {rest}"),
            None => anyhow!("{place}: {message}"),
        }
    }
}
