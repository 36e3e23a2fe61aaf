//! Gemma 3: SigLIP on the image as one square, pooled to 256 tokens that attend to each other both ways.

use super::prelude::*;
use super::siglip::Siglip;
use crate::error::ensure;

pub(super) const KIND: Kind = Kind {
    projector: "gemma3",
    keys: Family {
        model_types: &["gemma3"],
        defaults: &[
            ("hidden_size", 768.0),
            ("image_size", 224.0),
            ("intermediate_size", 3072.0),
            ("layer_norm_eps", 1e-6),
            ("num_attention_heads", 12.0),
            ("num_hidden_layers", 12.0),
            ("patch_size", 16.0),
            ("model.mm_tokens_per_image", 256.0),
        ],
        layout: Modules {
            layers: "vision_tower.encoder.layers",
            needless: &["vision_tower.head."],
            ..vit::KEYS.layout
        },
        ..vit::KEYS
    },
    read,
    tokens: Tokens {
        needed: &["<start_of_image>", "<end_of_image>"],
        stand_in: "<image_soft_token>",
        has_positions: false,
    },
};

const NORM: Name<'_> = Name::new("mm.soft_emb_norm", "multi_modal_projector.mm_soft_emb_norm");
/// It is stored transposed.
const PROJECTION: Name<'_> =
    Name::new("mm.input_projection.weight", "multi_modal_projector.mm_input_projection_weight");

struct Gemma3(Siglip);

fn read(settings: &Settings<'_>, _: Option<usize>) -> Result<Box<dyn Design>> {
    let merge = match settings.optional_size(Name::folder("model.mm_tokens_per_image"))? {
        Some(tokens) => {
            settings.size(vit::IMAGE_SIZE)? / settings.size(Name::folder("patch_size"))? / tokens.isqrt()
        }
        None => settings.size_or(Name::gguf(vit::SCALE_FACTOR), 4)?,
    };
    let siglip = Siglip::read(settings, merge, Filter::Bilinear)?;
    for side in ["processor.size.height", "processor.size.width"] {
        settings.expect(Name::folder(side), siglip.side)?;
    }
    Ok(Box::new(Gemma3(siglip)))
}

impl Design for Gemma3 {
    fn vit(&self) -> &Vit {
        &self.0.vit
    }

    fn encode(&self, net: &mut Net<'_>) -> Result<Encoded> {
        self.0.encode(net, "vision_tower", Merge::mean(net.width))
    }

    fn project(&self, net: &mut Net<'_>, merged: ValueId, _: usize) -> Result<ValueId> {
        net.norms_from_zero = !net.is_gguf();
        let normed = net.norm(merged, NORM)?;
        let width = net.tensors.peek(PROJECTION, "").map_or(1, |stored| stored.columns().max(1));
        let stored = net.tensors.get(PROJECTION, "", &[net.width, width])?;
        ensure!(
            stored.format.is_dense(),
            Unsupported,
            "{} is quantized. Use a projector in F16",
            stored.name
        );
        let weight = net.matrix(stored.reshaped([1, net.width, width]).transposed(), PROJECTION)?;
        Ok(net.graph.mat_mul(normed, weight, None))
    }

    fn write(&self, gguf: &mut Writer) {
        self.0.write(gguf);
    }

    fn lay_out(&self, _: Size) -> Layout {
        Layout::whole(
            Size::square(self.0.side),
            self.0.tokens(),
            ["\n\n<start_of_image>", "<end_of_image>\n\n"],
        )
    }

    fn most_tokens(&self) -> usize {
        self.0.tokens()
    }

    fn mask(&self) -> Mask {
        Mask::Bidirectional
    }
}
