//! Towers, which turn an image into embeddings for a language model.
//!
//! An image is resized and cut into tiles, and a tile into patches. The encoder's graph has a row for each patch. The host
//! then merges each square of neighbours into one row, and the projector's graph makes an embedding of that.

mod design;
mod gemma3;
mod gemma4;
mod idefics3;
mod patches;
mod pixtral;
mod qwen3_vl;
mod siglip;
mod source;
#[cfg(not(target_family = "wasm"))]
mod to_gguf;
mod vit;

use self::design::{Design, Encoded, Kind};
pub(crate) use self::design::{Layout, Piece};
use self::patches::{Merge, Positions};
#[cfg(not(target_family = "wasm"))]
pub(crate) use self::to_gguf::tower_to_gguf;
use super::Network;
use super::net::Net;
use super::settings::Settings;
use super::task::Task;
use super::tensors::{Named, Tensors};
use crate::error::{Result, ensure};
use crate::format::Checkpoint;
use crate::graph::{Given, Graph, Mask};
use crate::image::{Pixels, Size};
use crate::quant::Traits;

/// GGUF's `general.architecture` for all of them.
pub(super) const ARCHITECTURE: &str = "clip";
/// A GPU has a workgroup for each.
const MOST_PATCHES: usize = u16::MAX as usize;

const KINDS: &[Kind] = &[idefics3::KIND, gemma3::KIND, gemma4::KIND, pixtral::KIND, qwen3_vl::KIND];

/// What nearly every tower's file uses.
mod prelude {
    pub(super) use super::design::{Design, Encoded, Kind, Layout, Piece, Tokens};
    pub(super) use super::patches::{Merge, Positions};
    pub(super) use super::vit::{self, Vit};
    pub(super) use crate::error::Result;
    pub(super) use crate::graph::{Activation, Mask, ValueId};
    pub(super) use crate::image::{Filter, Size};
    pub(super) use crate::model::family::Family;
    pub(super) use crate::model::name::Name;
    pub(super) use crate::model::net::Net;
    pub(super) use crate::model::settings::Settings;
    pub(super) use crate::model::tensors::Layout as Modules;
    pub(super) use crate::model::writer::Writer;
}

pub(crate) struct Tower {
    /// Its inputs are those of [`Self::inputs`].
    pub encoder: Graph,
    /// Its inputs are the encoder's outputs, [merged](Self::merged). Its first output is the embeddings, and the others
    /// are their [additions](crate::graph::Embeddings::additions).
    pub projector: Graph,
    kind: &'static Kind,
    design: Box<dyn Design>,
    positions: Positions,
    merge: Merge,
}

impl Tower {
    /// That of a folder's model, or of a projector's file. `None` if it has none. `most_tokens` bounds an image's.
    pub fn open(checkpoint: &Checkpoint, most_tokens: Option<usize>) -> Result<Option<Self>> {
        Ok(Self::with_tensors(checkpoint, most_tokens)?.map(|(tower, _)| tower))
    }

    /// Also gives its tensors under GGUF's names.
    fn with_tensors(checkpoint: &Checkpoint, most_tokens: Option<usize>) -> Result<Option<(Self, Named)>> {
        let Some((kind, own)) = source::find(checkpoint)? else { return Ok(None) };
        let design = (kind.read)(&Settings::new(&own, &kind.keys), most_tokens)?;
        let task = Task::default();
        let mut net = Net::new(
            Tensors::new(&own, &kind.keys.layout),
            &design.vit().common,
            &task,
            Traits::default(),
            None,
        );

        let Encoded { features, positions, merge } = design.encode(&mut net)?;
        let mut encoder = std::mem::take(&mut net.graph);
        encoder.outputs = features;
        net.leave_layers();
        let width = if matches!(merge, Merge::Mean { .. }) {
            net.width
        } else {
            net.width * design.vit().merge.pow(2)
        };
        for index in 0..encoder.outputs.len() {
            let merged = net.graph.input(width);
            let projected = design.project(&mut net, merged, index)?;
            net.graph.outputs.push(projected);
        }
        net.tensors.ensure_all_used(kind.projector)?;
        let (projector, named) = (net.graph, net.tensors.named);
        Ok(Some((Self { encoder, projector, kind, design, positions, merge }, named)))
    }

    /// `knows` tells whether the model has a token.
    pub fn ensure_suits(&self, network: &Network, knows: impl Fn(&str) -> bool) -> Result<()> {
        let graph = &network.graph;
        let width = graph
            .gathers()
            .find(|(lookup, _)| lookup.takes_embeddings)
            .map_or(0, |(lookup, _)| lookup.table.columns);
        let additions = graph.givens().find_map(|(given, _)| match given {
            Given::Addition { count, .. } => Some(*count),
            _ => None,
        });
        let lack = if self.projector.outputs.iter().any(|&output| self.projector.width(output) != width) {
            Some(format!("a width of {}, where this one has {width}", self.width()))
        } else if additions.unwrap_or(0) != self.additions() {
            Some(format!("{} DeepStack layers", self.additions()))
        } else if self.has_positions() && graph.rotations.iter().all(|rotation| rotation.axes.is_empty()) {
            Some("M-RoPE".into())
        } else {
            self.kind
                .tokens
                .needed
                .iter()
                .find(|token| !knows(token))
                .map(|token| format!("the token {token}"))
        };
        ensure!(
            lack.is_none(),
            InvalidModel[Projector],
            "the projector is for a model with {}. Use the one that was published with this model",
            lack.unwrap_or_default()
        );
        let window = graph.windows.iter().flatten().min().copied().unwrap_or(usize::MAX);
        ensure!(
            self.longest_block() <= window,
            InvalidRequest[ImageTokens],
            "an image may have {} tokens, more than the model's window of {window}. Allow it fewer",
            self.longest_block()
        );
        Ok(())
    }

    /// Of an embedding.
    pub fn width(&self) -> usize {
        self.projector.width(self.projector.outputs[0])
    }

    /// For each embedding.
    pub fn additions(&self) -> usize {
        self.projector.outputs.len() - 1
    }

    /// The token that stands in the prompt for an embedding.
    pub fn stand_in(&self) -> &'static str {
        self.kind.tokens.stand_in
    }

    /// Whether the language model gives an image's tokens a row and a column.
    pub fn has_positions(&self) -> bool {
        self.kind.tokens.has_positions
    }

    /// What an image's tokens attend to among themselves.
    pub fn mask(&self) -> Mask {
        self.design.mask()
    }

    /// The most tokens that the language model must take in one step.
    pub fn longest_block(&self) -> usize {
        if self.mask() == Mask::Causal { 0 } else { self.design.most_tokens() }
    }

    pub fn patches_a_token(&self) -> usize {
        self.design.vit().merge.pow(2)
    }

    /// Of a tile.
    pub fn most_patches(&self) -> usize {
        self.design.most_tokens().saturating_mul(self.patches_a_token()).min(MOST_PATCHES)
    }

    /// How many tokens a tile has across and down.
    pub fn grid(&self, tile: Size) -> Size {
        tile.map(|length| length / self.design.vit().unit())
    }

    pub fn lay_out(&self, image: Size) -> Result<Layout> {
        let layout = self.design.lay_out(image);
        let tile = layout.squares.map(Size::square).or(layout.sizes.last().copied()).unwrap_or(image);
        let patches = self.grid(tile).area() * self.patches_a_token();
        ensure!(
            (1..=MOST_PATCHES).contains(&patches),
            InvalidRequest[ImageTokens],
            "the image would have {patches} patches, and Sconce takes 1 to {MOST_PATCHES}. Allow it fewer tokens, or crop it"
        );
        Ok(layout)
    }

    pub fn tiles(&self, image: Pixels, layout: &Layout) -> Vec<Pixels> {
        let filter = self.design.vit().filter;
        let resized = layout.sizes.iter().fold(image, |image, &size| image.resized(size, filter));
        let Some(side) = layout.squares else { return vec![resized] };
        let mut tiles = resized.squares(side);
        tiles.push(resized.resized(Size::square(side), filter));
        tiles
    }
}
