//! Which model a command opens, and how.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sconce::{Model, ModelOptions, Projector, Quantization};

use super::AdapterArgs;
use crate::arguments::Setting;
use crate::hub::{self, Check, ModelName, Need};
use crate::library::{LibraryArgs, Resolved};
use crate::{WrongCall, model_word, text_file};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    #[arg(short, long, help = format!(
        "A GGUF file, a Hugging Face folder, a name from `sconce list`, or owner/name[:QUANT] on Hugging Face [default: {DEFAULT_MODEL}]"
    ))]
    pub model: Option<String>,
    /// Where the environment's model goes, so that one on the command line outranks it
    #[arg(long, hide = true)]
    default_model: Option<String>,
    /// The GGUF file to take from that repository, in place of QUANT (-hff)
    #[arg(long, value_name = "FILE")]
    hf_file: Option<String>,
    /// Download nothing
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    pub library: LibraryArgs,
    #[command(flatten)]
    pub opening: OpeningArgs,
}

/// How a model is opened, whichever it is.
#[derive(Clone, clap::Args)]
pub struct OpeningArgs {
    /// Quantize while loading, to a type of `sconce quantize` such as Q8_0 or Q4_K_M
    #[arg(long, value_name = "TYPE")]
    quant: Option<Quantization>,
    /// Use this pre-tokenizer in place of the one that a GGUF file names
    #[arg(long, value_name = "NAME")]
    pre_tokenizer: Option<String>,
    /// Use this Jinja template, or the built-in one of this name such as chatml, in place of the model's
    #[arg(long, value_name = "TEMPLATE", value_parser = chat_template)]
    chat_template: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "chat_template")]
    chat_template_file: Option<PathBuf>,
    /// Open a model with settings that Sconce does not apply, though it may answer wrongly
    #[arg(long)]
    ignore_unknown_settings: bool,
    /// A GGUF model's tower for images (-mm) [default: the one that came with it, or mmproj-NAME.gguf beside it]
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Where the projector that came with a model goes, so that both of the others outrank it
    #[arg(long, hide = true)]
    default_mmproj: Option<PathBuf>,
    /// Read only text, and download no tower
    #[arg(long, conflicts_with = "mmproj")]
    no_mmproj: bool,
    /// The most tokens of an image, where their number varies [default: as the model's processor has it, up to 4096]
    #[arg(long, value_name = "N")]
    image_max_tokens: Option<usize>,
    #[command(flatten)]
    adapters: AdapterArgs,
    /// Leave the adapters off unless a request names them
    #[arg(long)]
    lora_init_without_apply: bool,
}

fn chat_template(text: &str) -> Result<String, String> {
    let is_jinja = text.contains("{{") || text.contains("{%");
    sconce::builtin_chat_template(text).or(is_jinja.then_some(text)).map(String::from).ok_or_else(|| {
        let names: Vec<_> = sconce::builtin_chat_templates().collect();
        format!("give Jinja source, or one of {}", names.join(", "))
    })
}

impl OpeningArgs {
    pub fn options(&self) -> Result<ModelOptions> {
        let mut options = ModelOptions::default();
        options.quantization = self.quant;
        options.ignore_unknown_settings = self.ignore_unknown_settings;
        options.pre_tokenizer.clone_from(&self.pre_tokenizer);
        let from_file = self.chat_template_file.as_deref().map(text_file::read).transpose()?;
        options.chat_template = from_file.or_else(|| self.chat_template.clone());
        options.projector = match (&self.mmproj, &self.default_mmproj) {
            _ if self.no_mmproj => Projector::None,
            (Some(file), _) => Projector::File(file.clone()),
            (None, Some(file)) => Projector::Offered(file.clone()),
            (None, None) => Projector::Auto,
        };
        options.image_tokens = self.image_max_tokens;
        options.adapters = self.adapters.list()?;
        if self.lora_init_without_apply {
            options.adapters.iter_mut().for_each(|adapter| adapter.scale = 0.0);
        }
        Ok(options)
    }

    /// Whether any of them names files that suit only one model.
    pub fn has_companions(&self) -> bool {
        self.mmproj.is_some() || self.adapters.is_given()
    }
}

/// Opens a model with the projector that was downloaded with it.
pub fn open_at(path: &Path, mut options: ModelOptions) -> sconce::Result<Model> {
    if options.projector == Projector::Auto {
        options.projector = hub::cached_projector(path).map_or(Projector::Auto, Projector::Offered);
    }
    Model::open(path, &options)
}

/// For a command whose only argument is the model.
#[derive(clap::Args)]
pub struct NamedModelArgs {
    /// The model, as for -m
    #[arg(value_name = "MODEL", conflicts_with = "model", help_heading = None)]
    name: Option<String>,
    #[command(flatten)]
    options: ModelArgs,
}

impl NamedModelArgs {
    pub fn merged(&self) -> ModelArgs {
        ModelArgs { model: self.name.clone().or(self.options.model.clone()), ..self.options.clone() }
    }
}

impl ModelArgs {
    pub fn name(&self) -> &str {
        self.model.as_deref().or(self.default_model.as_deref()).unwrap_or(DEFAULT_MODEL)
    }

    /// For a command whose default is not a language model.
    pub fn default_to(&mut self, name: &str) {
        self.default_model.get_or_insert_with(|| name.into());
    }

    /// Another model, found in the same places.
    pub fn other(&self, name: &str) -> Self {
        Self { model: Some(name.into()), hf_file: None, ..self.clone() }
    }

    pub fn is_named(&self) -> bool {
        self.model.is_some() || self.default_model.is_some()
    }

    /// Whether an argument that could be text is a model.
    pub fn looks_like_model(&self, word: &str) -> bool {
        model_word::looks_like_model(word)
            || !word.contains(char::is_whitespace) && !Path::new(word).exists() && self.is_local_name(word)
    }

    pub fn is_local_name(&self, name: &str) -> bool {
        self.library.open().is_ok_and(|library| !matches!(library.resolve(name), Ok(None)))
    }

    /// A path that exists outranks a name.
    fn resolve(&self) -> Result<Resolved> {
        let name = self.name();
        let is_path = Path::new(name).symlink_metadata().is_ok();
        let known =
            if is_path || self.hf_file.is_some() { None } else { self.library.open()?.resolve(name)? };
        Ok(known.unwrap_or_else(|| Resolved { spec: name.into(), settings: vec![] }))
    }

    /// The options that the config file or Ollama's store give the model.
    pub fn settings(&self) -> Result<Vec<Setting>> {
        Ok(self.resolve()?.settings)
    }

    pub fn apply_offline(&self) {
        if self.offline {
            hub::go_offline();
        }
    }

    fn spec(&self) -> Result<String> {
        self.apply_offline();
        let Some(file) = &self.hf_file else { return Ok(self.resolve()?.spec) };
        let model = hub::name_on_hub(self.name())?.ok_or(WrongCall(
            "--hf-file picks a file of a repository. Give -hf owner/name, or leave it out",
        ))?;
        Ok(ModelName { tag: Some(file.clone()), ..model }.to_string())
    }

    /// For a command that also takes a model which cannot run.
    pub fn path(&self, need: Need) -> Result<PathBuf> {
        hub::resolve(&self.spec()?, need)
    }

    pub fn checked_path(&self, options: &ModelOptions, needs_tokenizer: bool) -> Result<PathBuf> {
        hub::resolve_checked(&self.spec()?, Check { options, needs_tokenizer })
    }

    pub fn options(&self) -> Result<ModelOptions> {
        self.opening.options()
    }

    pub fn open(&self, needs_tokenizer: bool) -> Result<Model> {
        let options = self.options()?;
        Ok(open_at(&self.checked_path(&options, needs_tokenizer)?, options)?)
    }

    /// Such as `model.gguf (llama, Q4_K)`.
    pub fn describe(&self, model: &Model) -> String {
        let path = Path::new(self.name());
        let name = path
            .file_name()
            .filter(|_| path.exists())
            .map_or(self.name().into(), |name| name.to_string_lossy());
        format!("{name} ({}, {})", model.architecture(), model.weight_format())
    }
}

/// A second model, such as a draft, to which the first one's options do not apply.
pub fn open_other(spec: &str) -> Result<Model> {
    let options = &mut ModelOptions::default();
    options.projector = Projector::None;
    Ok(Model::open(hub::resolve_checked(spec, Check { options, needs_tokenizer: false })?, options)?)
}
