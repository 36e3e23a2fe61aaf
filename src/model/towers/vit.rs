//! The settings and the layers that all towers share.

use super::ARCHITECTURE;
use crate::error::{Result, ensure, error};
use crate::format::{Array, Tensor, Value};
use crate::graph::{Activation, Pairing, Rotation, Unary, ValueId};
use crate::image::Filter;
use crate::model::attention::{Attention, Names};
use crate::model::common::{Common, HeadSizes};
use crate::model::family::Family;
use crate::model::name::Name;
use crate::model::net::Net;
use crate::model::settings::Settings;
use crate::model::tensors::Layout;
use crate::model::writer::Writer;

const LAYERS: Name<'_> = Name::new("vision.block_count", "num_hidden_layers");
const WIDTH: Name<'_> = Name::new("vision.embedding_length", "hidden_size");
const INNER_WIDTH: Name<'_> = Name::new("vision.feed_forward_length", "intermediate_size");
const QUERY_HEADS: Name<'_> = Name::new("vision.attention.head_count", "num_attention_heads");
const KEY_HEADS: Name<'_> = Name::new("vision.attention.head_count_kv", "num_key_value_heads");
const HEAD_SIZE: Name<'_> = Name::new("vision.attention.head_dim", "head_dim");
const EPSILON: Name<'_> = Name::new("vision.attention.layer_norm_epsilon", "layer_norm_eps");
const PATCH: Name<'_> = Name::new("vision.patch_size", "patch_size");
const NORMALIZATION: [Name<'_>; 2] = [
    Name::new("vision.image_mean", "processor.image_mean"),
    Name::new("vision.image_std", "processor.image_std"),
];
const USES_SILU: Name<'_> = Name::gguf("use_silu");
pub(super) const IMAGE_SIZE: Name<'_> = Name::new("vision.image_size", "image_size");
pub(super) const LONGEST_EDGE: Name<'_> =
    Name::new("vision.preproc_image_size", "processor.size.longest_edge");
pub(super) const SCALE_FACTOR: &str = "vision.projector.scale_factor";
pub(super) const MERGE_SIZE: &str = "vision.spatial_merge_size";

pub(super) const PATCH_EMBEDDING: &str = "v.patch_embd";
pub(super) const POSITION_EMBEDDING: &str = "v.position_embd";
pub(super) const TANH_GELU: &[(&str, Activation)] =
    &[("gelu_pytorch_tanh", Activation::Gelu), ("gelu", Activation::GeluErf)];

/// Bounds every side in pixels, so that no area overflows.
pub(super) const LONGEST_SIDE: usize = 1 << 14;

/// How a tower's keys and tensors are read. Its `layout.layers` is for each kind to set.
pub(super) const KEYS: Family = Family {
    layout: Layout {
        roots: &[""],
        gguf_layers: "v.blk",
        needless: &["a.", "mm.a."],
        towers: &[],
        ..Layout::DECODER
    },
    ..Family::new(ARCHITECTURE, &[], |_| Err(error!(Unsupported, "a tower is no model by itself")))
};

pub(super) struct Vit {
    pub common: Common,
    inner: usize,
    pub activation: Activation,
    /// A patch's side in pixels.
    pub patch: usize,
    /// So many patches across and down make a token.
    pub merge: usize,
    pub filter: Filter,
    /// See [`Design::normalization`](super::Design::normalization).
    pub normalization: [[f32; 3]; 2],
}

impl Vit {
    /// GGUF says neither its `filter`, nor which GELU it has: that is the first of the `activations`.
    pub fn read(
        settings: &Settings<'_>,
        merge: usize,
        filter: Filter,
        activations: &[(&str, Activation)],
    ) -> Result<Self> {
        let layers = settings.size(LAYERS)?.min(settings.checkpoint.tensors.len() + 1);
        let width = settings.size(WIDTH)?;
        let queries = settings.size(QUERY_HEADS)?;
        let heads = HeadSizes::new(
            queries,
            settings.size_or(KEY_HEADS, queries)?,
            settings.size_or(HEAD_SIZE, width / queries)?,
        )?;
        let epsilon = settings.require::<f64>(EPSILON)?.abs() as f32;
        let patch = settings.size(PATCH)?;
        if patch.saturating_mul(merge) > 1024 || merge == 0 {
            return Err(
                settings.corrupt(PATCH, format_args!("is {patch}, with {merge} patches across a token"))
            );
        }
        for (name, computed) in
            [("do_resize", true), ("do_rescale", true), ("do_center_crop", false), ("do_pan_and_scan", false)]
        {
            settings.expect(Name::folder(&format!("processor.{name}")), computed)?;
        }
        settings.expect(Name::folder("processor.rescale_factor"), Value::Float(1.0 / 255.0))?;
        for name in ["vision.feature_layer", "vision.n_wa_pattern", "vision.image_resize_algo"] {
            settings.expect(Name::gguf(name), Value::Null)?;
        }
        let resample = Name::folder("processor.resample");
        let filter = match settings.get::<usize>(resample)? {
            None => filter,
            Some(1) => Filter::Lanczos,
            Some(2) => Filter::Bilinear,
            Some(3) => Filter::Bicubic,
            Some(other) => {
                return Err(settings.corrupt(resample, format_args!("is {other}, and Sconce has 1, 2 and 3")));
            }
        };
        let activation = settings.choice(Name::folder("hidden_act"), activations)?;
        let activation = if settings.flag(USES_SILU)? { Activation::Silu } else { activation };
        if !activations.iter().any(|&(_, known)| known == activation) {
            return Err(settings.corrupt(USES_SILU, "is set, and this kind of tower has a GELU"));
        }
        let normalization = match settings.get(Name::folder("processor.do_normalize"))? {
            Some(false) => [[0.0; 3], [1.0; 3]],
            _ => [read_colours(settings, NORMALIZATION[0])?, read_colours(settings, NORMALIZATION[1])?],
        };
        // Old converters got it wrong.
        let inner = if settings.is_gguf() { 0 } else { settings.size(INNER_WIDTH)? };
        let common = Common::tower(ARCHITECTURE, [layers, width], heads, epsilon);
        Ok(Self { common, inner, activation, patch, merge, filter, normalization })
    }

    pub fn write(&self, gguf: &mut Writer) {
        let Common { layers, width, heads, epsilon, .. } = self.common;
        let sizes = [(LAYERS, layers), (WIDTH, width), (INNER_WIDTH, self.inner), (PATCH, self.patch)];
        let heads = [(QUERY_HEADS, heads.queries), (KEY_HEADS, heads.keys), (HEAD_SIZE, heads.size)];
        sizes.into_iter().chain(heads).for_each(|(name, size)| gguf.set(name, size));
        gguf.set(EPSILON, epsilon);
        gguf.set(if self.activation == Activation::Silu { USES_SILU } else { Name::gguf("use_gelu") }, true);
        for (name, colours) in NORMALIZATION.into_iter().zip(self.normalization) {
            gguf.set(name, Array::Float(colours.map(f64::from).into()));
        }
    }

    /// A token's side in pixels.
    pub fn unit(&self) -> usize {
        self.patch * self.merge
    }

    /// The values of a patch, which go by colour, then row, then column.
    pub fn patch_values(&self) -> usize {
        3 * self.patch * self.patch
    }

    /// The first input, through a convolution whose stride is its size.
    pub fn embed_patches(&self, net: &mut Net<'_>, module: &str) -> Result<ValueId> {
        let name = Name::new(PATCH_EMBEDDING, module);
        let kernel = net.tensors.get(name, ".weight", &[net.width, 3, self.patch, self.patch])?;
        self.embed_with(net, name, kernel.reshaped([net.width, self.patch_values()]))
    }

    pub fn embed_with(&self, net: &mut Net<'_>, name: Name<'_>, weight: Tensor) -> Result<ValueId> {
        let patches = net.graph.input(self.patch_values());
        let weight = net.matrix(weight, name)?;
        let bias = net.tensors.optional_vector(name, ".bias", &[net.width])?;
        Ok(net.graph.mat_mul(patches, weight, bias))
    }

    /// Adds the second input, which has what [`Positions`](super::Positions) gives.
    pub fn add_positions(net: &mut Net<'_>, hidden: ValueId) -> ValueId {
        let positions = net.graph.input(net.width);
        net.graph.add(hidden, positions)
    }

    /// The width of the feed-forward block, which has the matrix `up`.
    pub fn inner(&self, net: &Net<'_>, up: Name<'_>) -> usize {
        if net.is_gguf() { net.tensors.rows(up) } else { self.inner }
    }

    /// A layer with a LayerNorm before each block, and a feed-forward block without a gate.
    pub fn plain_layer(
        &self,
        net: &mut Net<'_>,
        mut hidden: ValueId,
        names: &PlainLayer,
        rotation: Option<&Rotation>,
    ) -> Result<ValueId> {
        let normed = net.layer_norm(hidden, Name::new("ln1", names.norms[0]))?;
        let update = Attention { names: names.attention, ..Attention::new(self.common.heads, rotation) }
            .apply(net, normed)?;
        hidden = net.graph.add(hidden, update);

        let mut matrices =
            [Name::new("ffn_up", names.feed_forward[0]), Name::new("ffn_down", names.feed_forward[1])];
        // Old converters swapped the two.
        if net.is_gguf() && net.tensors.rows(matrices[1]) != net.width {
            matrices.reverse();
        }
        let normed = net.layer_norm(hidden, Name::new("ln2", names.norms[1]))?;
        let update = two_layers(net, normed, matrices, self.inner(net, matrices[0]), self.activation)?;
        Ok(net.graph.add(hidden, update))
    }

    /// Half of a head's pairs turn with one axis, and half with the other. `exponent` is given a pair's axis and its index there.
    pub fn rotation(
        &self,
        base: f64,
        axes: [usize; 2],
        exponent: impl Fn(usize, usize) -> usize,
    ) -> Result<Rotation> {
        let size = self.common.heads.size;
        ensure!(
            size.is_multiple_of(4) && base > 0.0,
            InvalidModel,
            "the model is corrupt: its tower cannot turn heads of {size} with a base of {base}. Download or convert it again"
        );
        let pairs = || axes.into_iter().flat_map(|axis| (0..size / 4).map(move |index| (axis, index)));
        let frequencies =
            pairs().map(|(axis, index)| base.powf(-(exponent(axis, index) as f64) / size as f64));
        let axes = pairs().map(|(axis, _)| axis).collect();
        Ok(Rotation { axes, ..Rotation::new(frequencies.collect(), Pairing::Halves) })
    }
}

/// A folder's names in [`Vit::plain_layer`].
pub(super) struct PlainLayer {
    pub norms: [&'static str; 2],
    pub attention: Names,
    pub feed_forward: [&'static str; 2],
}

/// Two projections with a GELU between. The second is as wide as it is stored.
pub(super) fn two_layers(
    net: &mut Net<'_>,
    input: ValueId,
    [first, second]: [Name<'_>; 2],
    inner: usize,
    gelu: Activation,
) -> Result<ValueId> {
    let widened = net.linear(input, first, inner)?;
    let activated =
        net.graph.unary(widened, if gelu == Activation::Gelu { Unary::Gelu } else { Unary::GeluErf });
    let width = if net.tensors.layer().is_some() { net.width } else { net.tensors.rows(second) };
    net.linear(activated, second, width)
}

pub(super) fn rope_base(settings: &Settings<'_>, usual: f64) -> Result<f64> {
    let nested = settings.get(Name::folder("rope_parameters.rope_theta"))?;
    Ok(nested.or(settings.get(Name::folder("rope_theta"))?).unwrap_or(usual))
}

/// A side in pixels.
pub(super) fn side(settings: &Settings<'_>, name: Name<'_>, usual: Option<usize>) -> Result<usize> {
    match usual.map_or_else(|| settings.size(name), |usual| settings.size_or(name, usual))? {
        side @ ..=LONGEST_SIDE => Ok(side),
        side => Err(settings.corrupt(name, format_args!("is {side}"))),
    }
}

fn read_colours(settings: &Settings<'_>, name: Name<'_>) -> Result<[f32; 3]> {
    let values: Vec<f32> = match settings.value(name) {
        Some(Value::Array(Array::Int(values))) => values.iter().map(|&value| value as f32).collect(),
        _ => settings.require::<&[f64]>(name)?.iter().map(|&value| value as f32).collect(),
    };
    values.try_into().map_err(|_| settings.corrupt(name, "is not for three colours"))
}
