//! Which layers have full attention, and which a family's local kind: a window, or a recurrence.

use super::common::KEY_HEADS;
use super::name::Name;
use super::settings::Settings;
use super::writer::Writer;
use crate::Result;
use crate::format::{Array, Value};

pub(super) const KINDS: Name<'_> = Name::folder("layer_types");
/// The kind of a layer that has the window.
pub(super) const SLIDING: &str = "sliding_attention";

/// Where a checkpoint says it: in a list, or else as the period of the layers with full attention.
pub(super) struct Pattern {
    /// GGUF's list of flags.
    pub list: Name<'static>,
    /// What transformers' list calls a local layer.
    pub kind: &'static str,
    pub period: Name<'static>,
    pub usual_period: usize,
    /// Whether a period starts with its full layer, or ends with it.
    pub starts_full: bool,
}

impl Pattern {
    pub const fn of_windows(usual_period: usize) -> Self {
        Self {
            list: Name::gguf("attention.sliding_window_pattern"),
            kind: SLIDING,
            period: Name::new("attention.sliding_window_pattern", "sliding_window_pattern"),
            usual_period,
            starts_full: false,
        }
    }

    /// For each layer, whether it is local.
    pub fn read(&self, settings: &Settings<'_>, layers: usize) -> Result<Vec<bool>> {
        let period = match settings.value(self.period) {
            Some(Value::Array(Array::Bool(_))) => self.usual_period,
            _ => settings.size_or(self.period, self.usual_period)?,
        };
        if let Some(Value::Array(Array::Bool(flags))) = settings.peek(self.list) {
            settings.value(self.list);
            return (0..layers).map(|layer| settings.entry(flags, self.list, layer).copied()).collect();
        }
        Ok(listed(settings, layers, self.kind)?.unwrap_or_else(|| self.repeating(period, layers).collect()))
    }

    pub fn write(&self, gguf: &mut Writer, local: &[bool]) {
        let fits = |&period: &usize| self.repeating(period, local.len()).eq(local.iter().copied());
        let period = [self.usual_period].into_iter().chain(1..=local.len() + 1).find(fits);
        gguf.set(self.period, period.unwrap_or(self.usual_period));
        if period.is_none() {
            gguf.set(self.list, Array::Bool(local.into()));
            gguf.only_here("uneven order of layers");
        }
    }

    fn repeating(&self, period: usize, layers: usize) -> impl Iterator<Item = bool> {
        let first = usize::from(!self.starts_full);
        (first..first + layers).map(move |count| !count.is_multiple_of(period))
    }
}

/// If transformers' list is there: for each layer, whether it is of the `local` kind.
pub(super) fn listed(settings: &Settings<'_>, layers: usize, local: &str) -> Result<Option<Vec<bool>>> {
    kinds(settings, KINDS, layers, &[("full_attention", false), (local, true)])
}

/// If the list is there: for each layer, what its kind stands for among `choices`.
pub(super) fn kinds<T: Copy>(
    settings: &Settings<'_>,
    name: Name<'_>,
    layers: usize,
    choices: &[(&str, T)],
) -> Result<Option<Vec<T>>> {
    let Some(kinds) = settings.get::<&[String]>(name)? else { return Ok(None) };
    let meaning = |layer| settings.meaning(name, settings.entry(kinds, name, layer)?, choices);
    (0..layers).map(meaning).collect::<Result<_>>().map(Some)
}

/// For each layer, its entry in a list of GGUF, in which one number stands for all.
pub(super) fn sizes(settings: &Settings<'_>, name: Name<'_>, layers: usize) -> Result<Vec<usize>> {
    let sizes: &[i64] = settings.require(name)?;
    let size = |layer| match settings.entry(sizes, name, if sizes.len() == 1 { 0 } else { layer })? {
        0 => Ok(0),
        _ => settings.layer_size(name, layer),
    };
    (0..layers).map(size).collect()
}

/// For each layer, whether it attends. GGUF gives the others no KV heads.
pub(super) fn attending(settings: &Settings<'_>, layers: usize) -> Result<Vec<bool>> {
    Ok(sizes(settings, KEY_HEADS, layers)?.into_iter().map(|heads| heads > 0).collect())
}

/// The inverse of [`attending`].
pub(super) fn write_attending(gguf: &mut Writer, heads: usize, attends: impl Iterator<Item = bool>) {
    gguf.set_by_layer(KEY_HEADS, attends.map(|attends| if attends { heads } else { 0 }));
}
