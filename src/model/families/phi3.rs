//! Phi-3 and Phi-4: Llama's plan with joined matrices, and LongRoPE.

use super::prelude::*;
use crate::model::attention::Names;
use crate::model::net::FEED_FORWARD;

pub(super) const FAMILY: Family = Family {
    defaults: &[("original_max_position_embeddings", 4096.0), ("rms_norm_eps", 1e-5)],
    ..Family::new("phi3", &["phi3"], read)
};

const NAMES: Names = Names { joined: Name::new("attn_qkv", "self_attn.qkv_proj"), ..Names::USUAL };
const GATE_AND_UP: Name<'_> = Name::new("ffn_up", "mlp.gate_up_proj");

struct Phi3 {
    common: Common,
    inner: usize,
    activation: Activation,
    rope: Rope,
    window: Option<usize>,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let common = Common::decoder(settings)?;
    let style = RopeStyle { partial: true, may_be_long: true, ..RopeStyle::default() };
    Ok(Box::new(Phi3 {
        inner: settings.size(INNER_WIDTH)?,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, style)?,
        window: settings.size_unless_zero(WINDOW)?.filter(|&window| window < common.context),
        common,
    }))
}

impl Config for Phi3 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotation = self.rope.rotation(net)?;
        let attention = Attention {
            names: NAMES,
            window: self.window,
            ..Attention::new(self.common.heads, Some(&rotation))
        };

        let mut hidden = net.embed(1.0)?;
        for layer in 0..self.common.layers {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = attention.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, FEED_FORWARD_NORM)?;
            let [gate, up] = net.linear_split(normed, GATE_AND_UP, [self.inner; 2])?;
            let gated = net.graph.glu(gate, up, self.activation);
            let update = net.linear(gated, FEED_FORWARD[2], net.width)?;
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        gguf.set(WINDOW, self.window.unwrap_or(0));
        if self.window.is_some() {
            gguf.only_here("sliding window");
        }
        self.rope.write(gguf);
    }
}
