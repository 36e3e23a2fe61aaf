//! A forward pass's tensors, as llama.cpp names and arranges them. They are views: nothing is read yet.

use std::collections::BTreeMap;

use crate::format::Tensor;
use crate::graph::{DeltaShape, Node, Op};
use crate::model::net::Net;
use crate::model::{gemma4, llama};
use crate::quant::{Role, Site};

const JOINED_EXPERTS: &str = "ffn_gate_up_exps.weight";

/// By layer, and the rest of the name.
type Named = BTreeMap<(Option<usize>, String), Tensor>;

type View<'a> = &'a dyn Fn(&Tensor) -> Tensor;

pub(super) fn tensors(net: &Net<'_>) -> impl Iterator<Item = Tensor> {
    let squeezed = |tensor: &Tensor| {
        let outer = tensor.shape.iter().rev().skip(1).rev().copied().filter(|&size| size != 1);
        Tensor { shape: outer.chain([tensor.columns()]).collect(), ..tensor.clone() }
    };
    let mut named: Named =
        net.tensors.found.iter().map(|(key, tensor)| (key.clone(), squeezed(tensor))).collect();
    for layer in net.graph.nodes.chunk_by(|a, b| a.layer == b.layer) {
        arrange_experts(net, layer, &mut named);
        for node in layer {
            let mut change = |name: &str, view: View<'_>| {
                named.entry((Some(node.layer), name.into())).and_modify(|tensor| *tensor = view(tensor));
            };
            let is_llama = [llama::LLAMA.architecture, llama::MINISTRAL.architecture]
                .contains(&net.settings.architecture);
            match &node.op {
                // llama.cpp rotates neighbouring values in these families, where transformers pairs a head's halves.
                Op::Attention(attention) if is_llama => {
                    for name in ["attn_q.weight", "attn_q.bias", "attn_k.weight", "attn_k.bias"] {
                        change(name, &|tensor| reordered(tensor, pairing_neighbours(attention.query.size)));
                    }
                }
                Op::GatedDelta(delta) => arrange_value_heads(delta.shape, &mut change),
                _ => {}
            }
        }
    }
    named.into_iter().map(move |((layer, name), mut tensor)| {
        let stem = name.strip_suffix(".weight");
        let is_matrix = stem.is_some_and(|stem| {
            // That one is large, and stays as it is.
            stem == "per_layer_model_proj" || Site::new(stem, 0, net.traits).role != Role::Exact
        });
        if net.norms_from_zero && name.ends_with("norm.weight") && name != "ssm_norm.weight" {
            tensor = tensor.mapped(|weight| 1.0 + weight);
        } else if !is_matrix || tensor.shape.len() == 1 {
            tensor = tensor.mapped(|value| value);
        }
        Tensor { name: layer.map_or(name.clone(), |layer| format!("blk.{layer}.{name}")), ..tensor }
    })
}

/// One tensor for each projection, however the folder has them. Only Gemma 4 keeps its gate and up together.
fn arrange_experts(net: &Net<'_>, layer: &[Node], named: &mut Named) {
    let key = |name: &str| (Some(layer[0].layer), name.to_owned());
    if net.settings.architecture == gemma4::FAMILY.architecture && named.contains_key(&key(JOINED_EXPERTS)) {
        return;
    }
    named.remove(&key(JOINED_EXPERTS));
    let products = layer.iter().filter_map(|node| match &node.op {
        Op::MatMul(product) if product.experts.is_some() => Some(product),
        _ => None,
    });
    for (product, name) in products.zip(["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"]) {
        let (weight, outer) = (&product.weights[0], [product.expert_count(), product.stacked_rows()]);
        let shape = vec![outer[0], outer[1], weight.columns];
        named.insert(key(&format!("{name}.weight")), Tensor { shape, ..weight.tensor().clone() });
        if let Some(bias) = &product.bias {
            named.insert(key(&format!("{name}.bias")), Tensor::of_floats(name, outer.into(), bias));
        }
    }
}

/// Qwen 3.5's value heads take the key heads in turn in GGUF, and in runs in transformers.
fn arrange_value_heads(shape: DeltaShape, change: &mut dyn FnMut(&str, View<'_>)) {
    let DeltaShape { key_heads, value_heads, value_size, .. } = shape;
    // The value heads, of `size` each, are the last of `length`.
    let in_turn = |size: usize| {
        move |index: usize, length: usize| {
            let start = length - value_heads * size;
            let Some(within) = index.checked_sub(start) else { return index };
            let head = within / size % key_heads * (value_heads / key_heads) + within / size / key_heads;
            start + head * size + within % size
        }
    };
    for name in ["attn_qkv.weight", "attn_gate.weight", "ssm_conv1d.weight"] {
        change(name, &|tensor| reordered(tensor, in_turn(value_size)));
    }
    for name in ["ssm_alpha.weight", "ssm_beta.weight", "ssm_dt.bias", "ssm_a"] {
        change(name, &|tensor| reordered(tensor, in_turn(1)));
    }
    change("ssm_a", &|logarithms| logarithms.mapped(|logarithm| -logarithm.exp()));
    change("ssm_out.weight", &|tensor| tensor.with_columns_in(order(tensor.columns(), in_turn(value_size))));
}

fn pairing_neighbours(head_size: usize) -> impl Fn(usize, usize) -> usize {
    move |index, _| index / head_size * head_size + index % 2 * (head_size / 2) + index % head_size / 2
}

/// Reorders a matrix's rows, or a vector's values. `source` is given an index and their count.
fn reordered(tensor: &Tensor, source: impl Fn(usize, usize) -> usize) -> Tensor {
    match tensor.shape[..] {
        [length] => tensor.with_columns_in(order(length, source)),
        _ => tensor.with_rows_in(order(tensor.rows(), source)),
    }
}

fn order(length: usize, source: impl Fn(usize, usize) -> usize) -> Vec<usize> {
    (0..length).map(|index| source(index, length)).collect()
}
