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
            (Op::Attention(x), Op::Attention(y)) if !is_near(x.scale.into(), y.scale.into()) => {
                "attention scale"
            }
            (Op::Rope(x), Op::Rope(y))
                if !x
                    .rotation
                    .zip(y.rotation)
                    .is_some_and(|(x, y)| turn_alike(&a.rotations[x.0], &b.rotations[y.0])) =>
            {
                "RoPE settings"
            }
            (Op::Glu { activation: x, .. }, Op::Glu { activation: y, .. }) if x != y => "activation",
            (Op::Route(x), Op::Route(y)) if x.among_chosen != y.among_chosen => "routing",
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
    a.frequencies.len() == b.frequencies.len()
        && a.frequencies.iter().zip(&b.frequencies).all(|(&a, &b)| is_near(a, b))
        && is_near(a.magnitude, b.magnitude)
        && is_near(beta, other_beta)
        && length == other_length
}
