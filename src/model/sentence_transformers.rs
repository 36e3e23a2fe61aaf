//! The modules and settings of a folder that sentence-transformers wrote. `format/modules.rs` tells where they are.

use super::name::Name;
use super::retrieval::{Pooling, Score};
use super::settings::Settings;
use super::task::{DEFAULT_PROMPT, Dense, Kind, Task};
use super::unread::{Neutral, Rule, ZERO};
use crate::error::{Result, error};

/// What is harmless among the settings that are not read here. Any other is refused.
pub(super) const UNREAD: &[Rule] = &[
    ("modules.", ZERO),
    ("config_sentence_transformers.truncate_dim", Neutral::None),
    ("sentence_bert_config.", Neutral::None),
    // The tokenizer reads these two.
    ("sentence_bert_config.do_lower_case", Neutral::Any),
    ("sentence_bert_config.processing_kwargs.chat_template.add_generation_prompt", Neutral::Any),
    ("sentence_bert_config.unpad_inputs", Neutral::Any),
    (
        "sentence_bert_config.transformer_task",
        Neutral::Texts(&["feature-extraction", "sequence-classification", "text-generation"]),
    ),
    (
        "sentence_bert_config.modality_config.text.",
        Neutral::Texts(&["forward", "last_hidden_state", "logits"]),
    ),
    (
        "sentence_bert_config.module_output_name",
        Neutral::Texts(&["token_embeddings", "scores", "causal_logits"]),
    ),
];

/// Each way to pool, and the flag for it that older versions wrote.
const MODES: [(&str, &str); 6] = [
    ("cls", "pooling_mode_cls_token"),
    ("mean", "pooling_mode_mean_tokens"),
    ("lasttoken", "pooling_mode_lasttoken"),
    ("max", "pooling_mode_max_tokens"),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    ("weightedmean", "pooling_mode_weightedmean_tokens"),
];

/// `None` for a folder without modules.
pub(super) fn read(settings: &Settings<'_>) -> Result<Option<Task>> {
    let Some(classes) = settings.get::<&[String]>(Name::folder("modules.types"))? else { return Ok(None) };
    let mut task = Task::default();
    let mut previous = "";
    for (index, class) in classes.iter().enumerate() {
        let module = Module { settings, index };
        match (previous, class.as_str()) {
            ("", "Transformer") => {}
            ("Transformer", "Pooling") => module.read_pooling(&mut task)?,
            ("Transformer", "LogitScore") => module.read_answers(&mut task)?,
            ("Pooling" | "Dense", "Dense") => task.dense.push(module.read_dense(task.dense.len())?),
            // Every embedding is scaled to length 1 in the end.
            ("Pooling" | "Dense", "Normalize") => module.ensure_on_embedding()?,
            _ => {
                return Err(error!(
                    Unsupported,
                    "modules.json lists `{class}` as module {index}, which is not supported there. Use a model with a \
                     Transformer, a Pooling, any Dense modules and perhaps a Normalize, or remove that file to run \
                     the transformer alone"
                ));
            }
        }
        previous = class;
    }
    let retrieval = &mut task.retrieval;
    let most = settings.optional_size(Name::folder("sentence_bert_config.max_seq_length"))?;
    retrieval.most_tokens =
        most.or(settings.size_unless_zero(Name::folder("tokenizer_config.model_max_length"))?);
    const PROMPTS: &str = "config_sentence_transformers.prompts.";
    for (name, _) in settings.metadata.under(PROMPTS) {
        let prompt: &str = settings.require(Name::folder(&format!("{PROMPTS}{name}")))?;
        retrieval.prompts.push((name.into(), prompt.into()));
    }
    retrieval.default_prompt = settings.get::<&str>(DEFAULT_PROMPT)?.map(String::from);
    // A reranker's texts go through its chat template. Those of a model that embeds would, but do not here.
    if retrieval.pooling.is_none() {
        for name in ["method", "method_output_name", "format"] {
            settings.value(Name::folder(&format!("sentence_bert_config.modality_config.message.{name}")));
        }
    }
    Ok(Some(task))
}

struct Module<'a> {
    settings: &'a Settings<'a>,
    index: usize,
}

impl Module<'_> {
    fn key(&self, name: &str) -> String {
        format!("modules.{}.{name}", self.index)
    }

    /// Sizes that the tensors' shapes settle.
    fn pass_over(&self, names: [&str; 2]) {
        for name in names {
            self.settings.value(Name::folder(&self.key(name)));
        }
    }

    fn read_pooling(&self, task: &mut Task) -> Result<()> {
        let settings = self.settings;
        let mut flagged = vec![];
        for (mode, flag) in MODES {
            flagged.extend(settings.flag(Name::folder(&self.key(flag)))?.then_some(mode));
        }
        let key = self.key("pooling_mode");
        let modes = match settings.get::<&[String]>(Name::folder(&key)) {
            Ok(None) => flagged,
            Ok(Some(several)) => several.iter().map(String::as_str).collect(),
            Err(_) => vec![settings.require(Name::folder(&key))?],
        };
        task.retrieval.pooling = Some(match modes[..] {
            ["mean"] | [] => Pooling::Mean,
            ["cls"] => Pooling::First,
            ["lasttoken"] => Pooling::Last,
            _ => {
                return Err(error!(
                    Unsupported,
                    "the model's Pooling module has the mode `{}`, which is not supported. Use a model with one of \
                     mean, cls and lasttoken",
                    modes.join(" and ")
                ));
            }
        });
        task.retrieval.skips_prompt = settings.get(Name::folder(&self.key("include_prompt")))? == Some(false);
        self.pass_over(["embedding_dimension", "word_embedding_dimension"]);
        Ok(())
    }

    fn read_dense(&self, nth: usize) -> Result<Dense> {
        const HAS_TANH: [(&str, bool); 2] =
            [("torch.nn.modules.activation.Tanh", true), ("torch.nn.modules.linear.Identity", false)];
        self.ensure_on_embedding()?;
        self.pass_over(["in_features", "out_features"]);
        let mut dense = Dense::nth(nth);
        dense.module = self.key("linear");
        dense.promises_bias = self.settings.get(Name::folder(&self.key("bias")))?.unwrap_or(true);
        dense.has_tanh = self.settings.choice(Name::folder(&self.key("activation_function")), &HAS_TANH)?;
        Ok(dense)
    }

    fn read_answers(&self, task: &mut Task) -> Result<()> {
        let settings = self.settings;
        settings.choice(Name::folder(&self.key("module_input_name")), &[("causal_logits", ())])?;
        let yes = settings.require(Name::folder(&self.key("true_token_id")))?;
        let no = settings.get(Name::folder(&self.key("false_token_id")))?;
        task.kind = Kind::Judge([yes].into_iter().chain(no).collect());
        task.retrieval.score = if no.is_some() { Score::Probability } else { Score::Logit };
        Ok(())
    }

    fn ensure_on_embedding(&self) -> Result<()> {
        ["module_input_name", "module_output_name"].into_iter().try_for_each(|name| {
            self.settings.choice(Name::folder(&self.key(name)), &[("sentence_embedding", ())])
        })
    }
}
