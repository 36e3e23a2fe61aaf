//! Qwen's M-RoPE, in which each pair turns with one axis of a position: time, height or width. Text has the same on all.

use super::keys::Keys;
use crate::Result;
use crate::format::Array;
use crate::graph::Rotation;
use crate::model::name::Name;
use crate::model::settings::Settings;
use crate::model::writer::Writer;

const SECTIONS: Name<'_> = Name::new("dimension_sections", "mrope_section");

/// How many pairs each axis turns.
pub(in crate::model) struct Sections(Vec<i64>);

impl Sections {
    pub fn read(settings: &Settings<'_>, usual: &[i64]) -> Result<Self> {
        Ok(Self(Keys { settings, local: false }.get(SECTIONS)?.unwrap_or(usual).into()))
    }

    pub fn write(&self, gguf: &mut Writer) {
        super::keys::set(gguf, SECTIONS, Array::Int(self.0.iter().copied().chain([0; 4]).take(4).collect()));
    }

    /// The three take turns until each of the later two has its share.
    pub fn apply(&self, rotation: &mut Rotation) {
        let has_more = |pair: usize| self.0.get(pair % 3).is_some_and(|&share| ((pair / 3) as i64) < share);
        rotation.axes =
            (0..rotation.frequencies.len()).map(|pair| if has_more(pair) { pair % 3 } else { 0 }).collect();
    }
}
