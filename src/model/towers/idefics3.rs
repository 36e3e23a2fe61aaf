//! SmolVLM and Idefics 3: SigLIP on each square of an enlarged image, and once more on the whole.

use super::prelude::*;
use super::siglip::Siglip;

pub(super) const KIND: Kind = Kind {
    projector: "idefics3",
    keys: Family {
        model_types: &["idefics3", "smolvlm"],
        defaults: &[
            ("hidden_size", 1152.0),
            ("image_size", 224.0),
            ("intermediate_size", 3072.0),
            ("layer_norm_eps", 1e-6),
            ("num_attention_heads", 16.0),
            ("num_hidden_layers", 12.0),
            ("patch_size", 32.0),
        ],
        layout: Modules { layers: "vision_model.encoder.layers", ..vit::KEYS.layout },
        ..vit::KEYS
    },
    read,
    tokens: Tokens { needed: &["<image>", BORDER], stand_in: "<image>", has_positions: false },
};

const BORDER: &str = "<fake_token_around_image>";
const PROJECTION: Name<'_> = Name::new("mm.model.fc", "connector.modality_projection.proj");
/// The processor's own limit.
const LONGEST_EDGE: usize = 4096;

struct Idefics3 {
    siglip: Siglip,
    longest_edge: usize,
    splits: bool,
}

fn read(settings: &Settings<'_>, most_tokens: Option<usize>) -> Result<Box<dyn Design>> {
    let merge = settings.size_or(Name::new(vit::SCALE_FACTOR, "model.scale_factor"), 2)?;
    let siglip = Siglip::read(settings, merge, Filter::Lanczos)?;
    settings.expect(Name::folder("processor.max_image_size.longest_edge"), siglip.side)?;
    let own = vit::side(settings, vit::LONGEST_EDGE, Some(4 * siglip.side))?;
    let squares = |tokens: usize| (tokens / siglip.tokens()).saturating_sub(1).isqrt().max(1);
    Ok(Box::new(Idefics3 {
        longest_edge: most_tokens
            .map_or(own, |tokens| own.min(squares(tokens).saturating_mul(siglip.side)))
            .min(LONGEST_EDGE),
        splits: settings.get(Name::folder("processor.do_image_splitting"))?.unwrap_or(true),
        siglip,
    }))
}

/// With this as its longer side, and the other `rounded` from the one that keeps its shape.
fn stretched(image: Size, longer: usize, rounded: impl Fn(usize) -> usize) -> Size {
    let ratio = image.width as f64 / image.height as f64;
    match image.width >= image.height {
        true => Size { width: longer, height: rounded((longer as f64 / ratio) as usize) },
        false => Size { width: rounded((longer as f64 * ratio) as usize), height: longer },
    }
}

impl Design for Idefics3 {
    fn vit(&self) -> &Vit {
        &self.siglip.vit
    }

    fn encode(&self, net: &mut Net<'_>) -> Result<Encoded> {
        self.siglip.encode(net, "vision_model", Merge::Concatenate)
    }

    fn project(&self, net: &mut Net<'_>, merged: ValueId, _: usize) -> Result<ValueId> {
        net.linear(merged, PROJECTION, net.tensors.rows(PROJECTION))
    }

    fn write(&self, gguf: &mut Writer) {
        self.siglip.write(gguf);
        gguf.set(vit::LONGEST_EDGE, if self.splits { self.longest_edge } else { self.siglip.side });
    }

    fn lay_out(&self, image: Size) -> Layout {
        let side = self.siglip.side;
        let enlarged = stretched(image, self.longest_edge, |other| other.next_multiple_of(2).max(1));
        let whole_squares = |length: usize| length.max(1).next_multiple_of(side);
        let size = match self.splits {
            true => stretched(enlarged, whole_squares(enlarged.width.max(enlarged.height)), whole_squares),
            false => Size::square(side),
        };
        let grid = size.map(|length| length / side);
        let squares = if grid.area() > 1 { grid.area() } else { 0 };
        let rows = |tile| Piece::Rows { tile, rows: 0..self.siglip.tokens() };
        let mut pieces = vec![];
        for tile in 0..squares {
            let (row, column) = (tile / grid.width + 1, tile % grid.width + 1);
            pieces.extend([Piece::Text(format!("{BORDER}<row_{row}_col_{column}>")), rows(tile)]);
            pieces.extend((column == grid.width).then(|| Piece::Text("\n".into())));
        }
        let gap = if squares > 0 { "\n" } else { "" };
        pieces.extend([
            Piece::Text(format!("{gap}{BORDER}<global-img>")),
            rows(squares),
            Piece::Text(BORDER.into()),
        ]);
        Layout { sizes: vec![enlarged, size], squares: (squares > 0).then_some(side), pieces }
    }

    fn most_tokens(&self) -> usize {
        self.siglip.tokens()
    }
}
