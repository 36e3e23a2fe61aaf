//! From a gap in a file to a prompt.

use super::{Model, Purpose};
use crate::error::Result;
use crate::text::{Infill, Tokenizer};

impl Model {
    /// Whether it has the tokens that [`Self::infill_prompt`] needs.
    pub fn can_infill(&self) -> bool {
        self.ensure_serves(Purpose::Generation).is_ok() && self.tokenizer().is_ok_and(Tokenizer::can_infill)
    }

    /// The prompt that asks for the text of a gap. Nothing is cut to make it fit.
    pub fn infill_prompt(&self, infill: &Infill) -> Result<Vec<u32>> {
        self.ensure_serves(Purpose::Generation)?;
        self.tokenizer()?.encode_infill(infill)
    }
}
