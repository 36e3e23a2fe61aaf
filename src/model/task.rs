//! What a checkpoint is for, and the settings that go with that: GGUF's, or those of sentence-transformers.

use super::common::Common;
use super::name::Name;
use super::retrieval::{Pooling, Reranker, Retrieval, Score};
use super::settings::Settings;
use super::tensors::Tensors;
use super::writer::Writer;
use super::{outputs, sentence_transformers};
use crate::error::{Result, ensure};
use crate::format::Array;
use crate::graph::Mask;

const POOLING: Name<'_> = Name::gguf("pooling_type");
/// The pooling of a reranker, whatever rows its classifier takes.
const RANKING: usize = 4;
const LABELS: Name<'_> = Name::gguf("classifier.output_labels");
const ANSWERS: [&str; 2] = ["yes", "no"];

// What GGUF has no keys for.
const GENERATES: Name<'_> = Name::gguf("sconce.generates");
const MOST_TOKENS: Name<'_> = Name::gguf("sconce.max_text_length");
const PROMPT_NAMES: Name<'_> = Name::gguf("sconce.prompt_names");
const PROMPTS: Name<'_> = Name::gguf("sconce.prompts");
pub(super) const DEFAULT_PROMPT: Name<'_> =
    Name::new("sconce.default_prompt", "config_sentence_transformers.default_prompt_name");
const SKIPS_PROMPT: Name<'_> = Name::gguf("sconce.pooling_skips_prompt");

#[derive(Default)]
pub(super) struct Task {
    pub kind: Kind,
    /// Between the pooling and the embedding.
    pub dense: Vec<Dense>,
    pub retrieval: Retrieval,
}

#[derive(Default, PartialEq, Eq)]
pub(super) enum Kind {
    /// It embeds too.
    #[default]
    Generate,
    Embed,
    /// It scores with a classifier of its own.
    Classify,
    /// It scores by its output head's logits for these tokens: that for yes, and perhaps that for no.
    Judge(Vec<usize>),
}

pub(super) struct Dense {
    gguf: String,
    /// Empty in a GGUF file.
    pub module: String,
    pub promises_bias: bool,
    pub has_tanh: bool,
}

impl Dense {
    /// One without bias or activation. GGUF counts them from 2, as the modules that they usually are.
    pub fn nth(index: usize) -> Self {
        Self {
            gguf: format!("dense_{}", index + 2),
            module: String::new(),
            promises_bias: false,
            has_tanh: false,
        }
    }

    pub fn name(&self) -> Name<'_> {
        Name::new(&self.gguf, &self.module)
    }

    fn tanh_key(&self) -> String {
        format!("sconce.{}.tanh", self.gguf)
    }

    fn size_keys(&self) -> [String; 2] {
        ["in", "out"].map(|side| format!("{}_feat_{side}", self.gguf))
    }
}

impl Task {
    pub fn read(settings: &Settings<'_>, common: &Common) -> Result<Self> {
        let mut task = if settings.is_gguf() { read_gguf(settings)? } else { read_folder(settings, common)? };
        task.retrieval.mask = common.mask;
        match task.kind {
            Kind::Generate if common.mask == Mask::Bidirectional => task.kind = Kind::Embed,
            Kind::Generate | Kind::Embed => {}
            Kind::Classify | Kind::Judge(_) => {
                ensure!(
                    task.dense.is_empty(),
                    Unsupported,
                    "the model is a reranker with Dense modules, which is not supported. Use one with a classifier"
                );
                task.retrieval.pooling = Some(common.classifier_pooling);
                let is_judge = matches!(task.kind, Kind::Judge(_)) || card_names_judge(settings)?;
                let template = settings.family.judge.filter(|_| is_judge).map(|judge| judge.template);
                task.retrieval.reranker = Some(Reranker { template });
            }
        }
        if let Some(name) = &task.retrieval.default_prompt
            && task.retrieval.prompts.iter().all(|(own, _)| own != name)
        {
            return Err(
                settings.corrupt(DEFAULT_PROMPT, format_args!("is `{name}`, and it has no such prompt"))
            );
        }
        Ok(task)
    }

    /// How many values a row of scores has.
    pub fn labels(&self) -> usize {
        if self.retrieval.score == Score::Probability { ANSWERS.len() } else { 1 }
    }

    pub fn write(&self, gguf: &mut Writer) {
        let retrieval = &self.retrieval;
        gguf.set_some(MOST_TOKENS, retrieval.most_tokens);
        if retrieval.reranker.is_some() {
            return self.write_ranking(gguf);
        }
        gguf.set_some(POOLING, retrieval.pooling.map(Pooling::gguf_number));
        if self.kind == Kind::Embed && retrieval.mask == Mask::Causal {
            gguf.set(GENERATES, false);
        }
        if !retrieval.prompts.is_empty() {
            let (names, prompts) = retrieval.prompts.iter().cloned().unzip();
            gguf.set(PROMPT_NAMES, Array::String(names));
            gguf.set(PROMPTS, Array::String(prompts));
        }
        if let Some(name) = &retrieval.default_prompt {
            gguf.set(DEFAULT_PROMPT, name.as_str());
            gguf.only_here("default prompt");
        }
        if retrieval.skips_prompt {
            gguf.set(SKIPS_PROMPT, true);
            gguf.only_here("pooling without the prompt");
        }
        for dense in &self.dense {
            let [rows, columns] = gguf.shape(dense.name());
            let [inputs, outputs] = dense.size_keys();
            gguf.set(Name::gguf(&inputs), columns);
            gguf.set(Name::gguf(&outputs), rows);
            gguf.set_some(Name::gguf(&dense.tanh_key()), dense.has_tanh.then_some(true));
        }
        let is_plain = |dense: &Dense| !dense.has_tanh && !dense.promises_bias;
        if self.dense.len() > gguf.dense_layers || !self.dense.iter().all(is_plain) {
            gguf.warnings
                .push("the file holds this model's Dense modules, so llama.cpp may refuse it".into());
        }
    }

    fn write_ranking(&self, gguf: &mut Writer) {
        gguf.set(POOLING, RANKING);
        if self.retrieval.score == Score::Probability {
            gguf.set(LABELS, Array::String(ANSWERS.map(String::from).into()));
        } else if self.retrieval.mask == Mask::Causal {
            gguf.warnings
                .push("this decoder's classifier has one label, which llama.cpp may score wrongly".into());
        }
    }
}

fn read_gguf(settings: &Settings<'_>) -> Result<Task> {
    let has = |name: Name<'_>| {
        Tensors::new(settings.checkpoint, &settings.family.layout).peek(name, ".weight").is_some()
    };
    let mut task = Task::default();
    let labels: &[String] = settings.get(LABELS)?.unwrap_or_default();
    if has(outputs::CLASSIFIER) {
        task.kind = Kind::Classify;
        task.retrieval.score = if labels == ANSWERS { Score::Probability } else { Score::Logit };
        settings.value(POOLING);
    } else {
        if settings.get(GENERATES)? == Some(false) {
            task.kind = Kind::Embed;
        }
        // Any other stays unread.
        if settings.peek(POOLING).is_some_and(|pooling| *pooling != RANKING.into()) {
            task.retrieval.pooling = Pooling::from_gguf(settings, POOLING)?;
        }
    }
    for mut dense in (0..).map(Dense::nth).take_while(|dense| has(dense.name())) {
        dense.has_tanh = settings.flag(Name::gguf(&dense.tanh_key()))?;
        // The tensor's shape settles them.
        for key in dense.size_keys() {
            settings.value(Name::gguf(&key));
        }
        task.dense.push(dense);
    }
    let names: &[String] = settings.get(PROMPT_NAMES)?.unwrap_or_default();
    let prompts: &[String] = settings.get(PROMPTS)?.unwrap_or_default();
    if names.len() != prompts.len() {
        return Err(settings.corrupt(PROMPTS, "does not have one for each name"));
    }
    task.retrieval.prompts = names.iter().cloned().zip(prompts.iter().cloned()).collect();
    task.retrieval.default_prompt = settings.get::<&str>(DEFAULT_PROMPT)?.map(String::from);
    task.retrieval.most_tokens = settings.optional_size(MOST_TOKENS)?;
    task.retrieval.skips_prompt = settings.flag(SKIPS_PROMPT)?;
    Ok(task)
}

fn read_folder(settings: &Settings<'_>, common: &Common) -> Result<Task> {
    let described = sentence_transformers::read(settings)?;
    let has_modules = described.is_some();
    let mut task = described.unwrap_or_default();
    let classes: &[String] = settings.get(Name::folder("architectures"))?.unwrap_or_default();
    let is_class = |ending| classes.iter().any(|class| class.ends_with(ending));
    if task.kind != Kind::Generate {
        return Ok(task);
    }
    if is_class("ForSequenceClassification") && task.retrieval.pooling.is_none() {
        task.kind = Kind::Classify;
    } else if let Some(answers) = answers_by_card(settings)? {
        task.kind = Kind::Judge(answers);
        task.retrieval.score = Score::Probability;
    } else {
        let mut tensors = Tensors::new(settings.checkpoint, &settings.family.layout);
        let has_head = outputs::has_own_head(&mut tensors);
        let is_headless = tensors.is_bare() && !has_head;
        let only_embeds = if has_modules {
            tensors.is_bare() || common.is_untied && !has_head
        } else {
            is_headless && !is_class("ForCausalLM")
        };
        if only_embeds {
            task.kind = Kind::Embed;
        }
        // As sentence-transformers does with a plain encoder.
        if common.mask == Mask::Bidirectional {
            task.retrieval.pooling.get_or_insert(Pooling::Mean);
        }
    }
    Ok(task)
}

fn card_names_judge(settings: &Settings<'_>) -> Result<bool> {
    let title: &str = settings.get(Name::folder("model_card.title"))?.unwrap_or_default();
    Ok(settings.family.judge.is_some_and(|judge| title.to_lowercase().starts_with(judge.title)))
}

/// The tokens for yes and no, if the model card's title is that of the family's reranker.
fn answers_by_card(settings: &Settings<'_>) -> Result<Option<Vec<usize>>> {
    if !card_names_judge(settings)? {
        return Ok(None);
    }
    let id = |answer| settings.get(Name::folder(&format!("model_card.{answer}_token_id")));
    ANSWERS.into_iter().map(id).collect()
}
