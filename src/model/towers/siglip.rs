//! SigLIP, the encoder of Gemma 3 and SmolVLM. It takes squares of one size, and learns a vector for each place.

use super::prelude::*;
use super::vit::PlainLayer;
use crate::model::attention::Names;

pub(super) const ATTENTION: Names =
    Names { output: Name::new("attn_out", "self_attn.out_proj"), ..Names::USUAL };
const LAYER: PlainLayer = PlainLayer {
    norms: ["layer_norm1", "layer_norm2"],
    attention: ATTENTION,
    feed_forward: ["mlp.fc1", "mlp.fc2"],
};

pub(super) struct Siglip {
    pub vit: Vit,
    /// Of a tile, in pixels.
    pub side: usize,
}

impl Siglip {
    pub fn read(settings: &Settings<'_>, merge: usize, filter: Filter) -> Result<Self> {
        let vit = Vit::read(settings, merge, filter, vit::TANH_GELU)?;
        let side = vit::side(settings, vit::IMAGE_SIZE, None)?;
        if side < vit.unit() || !(side / vit.patch).is_multiple_of(merge) {
            return Err(settings
                .corrupt(vit::IMAGE_SIZE, format_args!("is {side}, which does not divide into tokens")));
        }
        Ok(Self { vit, side })
    }

    pub fn tokens(&self) -> usize {
        (self.side / self.vit.unit()).pow(2)
    }

    /// A folder has it in the module `root`.
    pub fn encode(&self, net: &mut Net<'_>, root: &str, merge: Merge) -> Result<Encoded> {
        let side = self.side / self.vit.patch;
        let table = format!("{root}.embeddings.position_embedding");
        let table = net
            .tensors
            .get(Name::new(vit::POSITION_EMBEDDING, &table), ".weight", &[side * side, net.width])?
            .clone();
        let patches = self.vit.embed_patches(net, &format!("{root}.embeddings.patch_embedding"))?;
        let mut hidden = Vit::add_positions(net, patches);
        for layer in 0..net.common.layers {
            net.enter(layer);
            hidden = self.vit.plain_layer(net, hidden, &LAYER, None)?;
        }
        net.leave_layers();
        let normed = net.layer_norm(hidden, Name::new("v.post_ln", &format!("{root}.post_layernorm")))?;
        Ok(Encoded { features: vec![normed], positions: Positions::Square { table, side }, merge })
    }

    pub fn write(&self, gguf: &mut Writer) {
        gguf.set(vit::IMAGE_SIZE, self.side);
        gguf.set(Name::gguf(vit::SCALE_FACTOR), self.vit.merge);
    }
}
