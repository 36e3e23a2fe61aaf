//! Finds RoPE's settings: under `rope.` in GGUF, and in one of the places where transformers has kept them.

use crate::error::{Result, ensure, error};
use crate::format::{Dialect, FromValue, Value};
use crate::model::common::CONTEXT;
use crate::model::name::Name;
use crate::model::settings::Settings;
use crate::model::writer::Writer;

pub(super) const ORIGINAL_CONTEXT: Name<'_> =
    Name::new("scaling.original_context_length", "original_max_position_embeddings");

const PLACES: &[&str] = &["rope_scaling.", "rope_parameters.full_attention.", "rope_parameters.", ""];
const LOCAL_PLACES: &[&str] = &["rope_parameters.sliding_attention."];

#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub settings: &'a Settings<'a>,
    pub local: bool,
}

impl<'a> Keys<'a> {
    pub fn get<T: FromValue<'a>>(self, name: Name<'_>) -> Result<Option<T>> {
        self.first(name, |key| self.settings.get(key))
    }

    /// See [`Settings::non_null`].
    pub fn non_null<T: FromValue<'a>>(self, name: Name<'_>) -> Result<Option<T>> {
        self.first(name, |key| self.settings.non_null(key))
    }

    fn first<T>(self, name: Name<'_>, read: impl Fn(Name<'_>) -> Result<Option<T>>) -> Result<Option<T>> {
        if self.settings.is_gguf() {
            let suffix = if self.local { "_swa" } else { "" };
            return name.gguf.map_or(Ok(None), |name| read(Name::gguf(&format!("rope.{name}{suffix}"))));
        }
        let Some(name) = name.folder else { return Ok(None) };
        let places = if self.local { LOCAL_PLACES } else { PLACES };
        places.iter().find_map(|place| read(Name::folder(&format!("{place}{name}"))).transpose()).transpose()
    }

    pub fn positive(self, name: Name<'_>) -> Result<Option<f64>> {
        Ok(self.get(name)?.filter(|&value: &f64| value > 0.0))
    }

    pub fn require(self, name: Name<'_>) -> Result<f64> {
        self.positive(name)?.ok_or_else(|| {
            error!(
                InvalidModel,
                "the model's RoPE scaling lacks `{}`. Download or convert it again",
                name.shown(Dialect::HuggingFace)
            )
        })
    }

    pub fn original_context(self) -> Result<f64> {
        // Unlike the others, this one counts most outside the scaling.
        let outer = self.settings.get(Name { gguf: None, ..ORIGINAL_CONTEXT })?;
        match outer.filter(|&length: &f64| length > 0.0).or(self.positive(ORIGINAL_CONTEXT)?) {
            Some(length) => Ok(length),
            None => self.settings.require(CONTEXT),
        }
    }

    pub fn ensure_stated(self) -> Result<()> {
        let has = |place| self.settings.metadata.under(place).next().is_some();
        ensure!(
            self.settings.is_gguf() || has("rope_parameters.") || has("rope_scaling."),
            InvalidModel,
            "the model lacks `rope_parameters`. Download it again, or save it with transformers"
        );
        Ok(())
    }

    /// transformers drops all of `rope_parameters`, even the base, where there is a `rope_scaling` too.
    pub fn ensure_stated_once(self) -> Result<()> {
        let metadata = &self.settings.metadata;
        if metadata.under("rope_scaling.").next().is_none() {
            return Ok(());
        }
        for (name, value) in metadata.under("rope_parameters.").filter(|(name, _)| !name.contains('.')) {
            let used = metadata.stated(&format!("rope_scaling.{name}")).or(metadata.stated(name));
            ensure!(
                used == Some(value) || name.ends_with("type"),
                InvalidModel,
                "the model has both `rope_scaling` and `rope_parameters`, and only one of them says what its \
                 `{name}` is. Join the two in config.json, as `rope_parameters`"
            );
        }
        Ok(())
    }
}

pub(super) fn set(gguf: &mut Writer, name: Name<'_>, value: impl Into<Value>) {
    gguf.set(Name::gguf(&format!("rope.{}", name.shown(Dialect::Gguf))), value);
}
