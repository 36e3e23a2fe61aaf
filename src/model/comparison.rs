//! Whether two graphs of one model have the same settings.

use crate::graph::{Graph, Op, Rotation};

/// Keys hold f32.
fn is_near(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-5 * a.abs() + 1e-20
}

/// The first thing that differs, for a message.
pub(super) fn difference(a: &Graph, b: &Graph) -> Option<String> {
    if a.shapes != b.shapes || a.named != b.named {
        return Some("layers".into());
    }
    a.nodes.iter().zip(&b.nodes).find_map(|(node, other)| {
        let what = match (&node.op, &other.op) {
            (Op::Attention(x), Op::Attention(y)) if a.window(x) != b.window(y) => "sliding window",
            (Op::Attention(x), Op::Attention(y))
                if !is_near(x.scores.scale.into(), y.scores.scale.into()) =>
            {
                "attention scale"
            }
            (Op::Attention(x), Op::Attention(y)) if x.scores.soft_cap != y.scores.soft_cap => "soft cap",
            (Op::Rope(x), Op::Rope(y))
                if !x
                    .rotation
                    .zip(y.rotation)
                    .is_some_and(|(x, y)| turn_alike(&a.rotations[x.0], &b.rotations[y.0])) =>
            {
                "RoPE settings"
            }
            (Op::Glu { activation: x, .. }, Op::Glu { activation: y, .. }) if x != y => "activation",
            (Op::Route(x), Op::Route(y))
                if (x.among_chosen, &x.scales, &x.sigmoid) != (y.among_chosen, &y.scales, &y.sigmoid) =>
            {
                "routing"
            }
            (Op::Gather(x), Op::Gather(y)) if x.ngrams != y.ngrams => "n-grams",
            (Op::RmsNorm { norm: x, .. }, Op::RmsNorm { norm: y, .. })
            | (Op::LayerNorm { norm: x, .. }, Op::LayerNorm { norm: y, .. })
                if (x.epsilon, &x.weight) != (y.epsilon, &y.weight) =>
            {
                "norms"
            }
            (Op::Unary { function: x, .. }, Op::Unary { function: y, .. }) if x != y => "scaling",
            (x, y) if std::mem::discriminant(x) != std::mem::discriminant(y) || x.inputs() != y.inputs() => {
                "layers"
            }
            _ => return None,
        };
        Some(format!("{what} in layer {}", node.layer))
    })
}

fn turn_alike(a: &Rotation, b: &Rotation) -> bool {
    let (beta, length) = a.growth.unwrap_or_default();
    let (other_beta, other_length) = b.growth.unwrap_or_default();
    let are_near = |a: &[f64], b: &[f64]| a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| is_near(a, b));
    let [long, other_long] = [a, b].map(|rotation| rotation.long.clone().unwrap_or_default());
    are_near(&a.frequencies, &b.frequencies)
        && long.0 == other_long.0
        && are_near(&long.1, &other_long.1)
        && is_near(a.magnitude, b.magnitude)
        && is_near(beta, other_beta)
        && length == other_length
}
