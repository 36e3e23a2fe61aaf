//! The options that each served model may have for itself.

use anyhow::Result;
use sconce::{Model, Pooling, Purpose};
use sconce_server::{KeepAlive, ServerOptions};

use crate::arguments::{self, Setting};
use crate::options::{DraftArgs, EngineArgs, OpeningArgs, ReplyArgs, SystemArgs};
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Each model")]
pub struct ServedArgs {
    /// Requests that run at once (-np) [default: 4]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    parallel: Option<i64>,
    /// How long it stays loaded while idle, such as 30m; -1 for ever [default: 5m, and for ever with -m alone]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    keep_alive: Option<KeepAlive>,
    /// How embeddings pool if the model's file does not say: mean, last or cls. none gives each token's, and rank asks for a reranker
    #[arg(long, value_parser = pooling)]
    pooling: Option<PoolingChoice>,
    #[command(flatten)]
    system: SystemArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    reply: ReplyArgs,
    #[command(flatten)]
    draft: DraftArgs,
}

#[derive(Clone, Copy)]
enum PoolingChoice {
    Embedding(Pooling),
    Rank,
}

/// llama-server counts reranking as a kind of pooling.
fn pooling(text: &str) -> sconce::Result<PoolingChoice> {
    match text {
        "rank" => Ok(PoolingChoice::Rank),
        "none" => Ok(PoolingChoice::Embedding(Pooling::None)),
        _ => text.parse().map(PoolingChoice::Embedding),
    }
}

/// Fails unless all are options that a config file may give a model.
pub fn check_model_settings(settings: &[Setting]) -> Result<()> {
    #[derive(clap::Args)]
    struct Allowed {
        #[command(flatten)]
        opening: OpeningArgs,
        #[command(flatten)]
        served: ServedArgs,
    }
    arguments::check::<Allowed>(settings)
}

impl ServedArgs {
    pub fn apply(&self, model: &Model, options: &mut ServerOptions) -> Result<()> {
        let usual = std::mem::replace(&mut options.engine, self.engine.options(model));
        options.engine.sequences =
            self.parallel.and_then(|count| count.try_into().ok()).unwrap_or(usual.sequences);
        options.engine.scored_tokens = usual.scored_tokens;
        options.engine.growing = usual.growing;
        self.draft.apply(&mut options.engine)?;
        if options.engine.draft_model.is_some() {
            // That pool cannot grow, so as in llama-server, a context that is given is what all requests share.
            options.engine.pool_tokens = options.engine.context;
        }
        options.keep_alive = self.keep_alive.unwrap_or(options.keep_alive);
        options.defaults.sampling = model.sampling();
        self.reply.apply(&mut options.defaults)?;
        options.template_variables = self.reply.chat(vec![]).variables;
        options.system = self.system.read()?;
        match self.pooling {
            Some(PoolingChoice::Embedding(pooling)) => options.pooling = Some(pooling),
            Some(PoolingChoice::Rank) => model.ensure_serves(Purpose::Reranking)?,
            None => {}
        }
        if model
            .pooling()
            .zip(options.pooling)
            .is_some_and(|(in_file, given)| ![in_file, Pooling::None].contains(&given))
        {
            output::note("the model's file says how its embeddings pool, so --pooling has no effect");
        }
        Ok(())
    }
}
