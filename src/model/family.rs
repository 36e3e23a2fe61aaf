//! What a family's file provides.

use super::common::Common;
use super::net::Net;
use super::ollama::Translator;
use super::settings::Settings;
use super::tensors::Layout;
use super::unread::Rule;
use super::writer::Writer;
use crate::Result;
use crate::quant::Traits;

/// A model's settings, checked and typed.
pub(super) trait Config {
    fn common(&self) -> &Common;

    /// Builds the graph, from the embedding to the outputs.
    fn forward(&self, net: &mut Net<'_>) -> Result<()>;

    /// Writes the keys that [`Common`] lacks, and changes the tensors that llama.cpp arranges differently.
    fn write(&self, gguf: &mut Writer);

    /// What a quantization's mix asks about the model.
    fn traits(&self) -> Traits {
        self.common().traits()
    }
}

pub(super) type Reader = fn(&Settings<'_>) -> Result<Box<dyn Config>>;

/// How to recognize and read one architecture.
pub(super) struct Family {
    /// GGUF's `general.architecture`.
    pub architecture: &'static str,
    /// config.json's `model_type`, of the text model where there are several.
    pub model_types: &'static [&'static str],
    pub read: Reader,
    /// What transformers assumes where config.json is silent.
    pub defaults: &'static [(&'static str, f64)],
    /// Keys of config.json, each with an older name that stands in for it.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Keys of config.json that would change the answers, and that `read` does not follow.
    pub unfollowed: &'static [Rule],
    pub layout: Layout,
    pub judge: Option<Judge>,
    /// The architecture of Ollama's own files, where it differs.
    pub ollama_name: Option<&'static str>,
    pub from_ollama: Translator,
}

/// A decoder's release that reranks, by answering whether a document fits a query.
#[derive(Clone, Copy)]
pub(super) struct Judge {
    /// How its model card's title starts, in lower case.
    pub title: &'static str,
    /// Its question, around `{query}` and `{document}`.
    pub template: &'static str,
}

impl Family {
    pub const fn new(architecture: &'static str, model_types: &'static [&'static str], read: Reader) -> Self {
        Self {
            architecture,
            model_types,
            read,
            defaults: &[],
            aliases: &[],
            unfollowed: &[],
            layout: Layout::DECODER,
            judge: None,
            ollama_name: None,
            from_ollama: |_| Ok(()),
        }
    }
}
