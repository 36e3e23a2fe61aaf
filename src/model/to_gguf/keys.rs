//! The keys that describe a forward pass.

use crate::Result;
use crate::format::{Array, Metadata, Tensor, Value};
use crate::graph::{Attention, DeltaShape, Op, Rotation};
use crate::model::net::{INNER_WIDTH, Net};
use crate::model::rotation::{Rope, yarn_magnitude};
use crate::model::settings::CONTEXT;
use crate::model::{gemma3, gemma4, gpt_oss, llama, qwen};

/// Divides a frequency so far that its pair stays still.
const STILL: f32 = 1e30;

struct Keys<'a, 'n> {
    net: &'a Net<'n>,
    metadata: Metadata,
    warnings: &'a mut Vec<String>,
}

/// Also gives the tensor that holds a RoPE scaling, for those that have no keys.
pub(super) fn of(net: &Net<'_>, warnings: &mut Vec<String>) -> Result<(Metadata, Option<Tensor>)> {
    let mut keys = Keys { net, metadata: Metadata::default(), warnings };
    keys.metadata.set("general.architecture", net.settings.architecture);
    keys.metadata.set("general.type", "model");
    keys.sizes()?;
    keys.experts();
    keys.recurrence()?;
    let divisors = keys.attention()?;
    Ok((keys.metadata, divisors))
}

impl Keys<'_, '_> {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.net.settings.architecture), value);
    }

    /// One number, or a list where the layers differ.
    fn set_by_layer(&mut self, key: &str, sizes: Vec<usize>) {
        if sizes.iter().any(|&size| size != sizes[0]) {
            self.set(key, Array::Int(sizes.into_iter().map(|size| size as i64).collect()));
        } else if let Some(&size) = sizes.first() {
            self.set(key, size);
        }
    }

    fn is(&self, family: &crate::model::Family) -> bool {
        self.net.settings.architecture == family.architecture
    }

    fn only_here(&mut self, what: &str) {
        self.warnings.push(format!("the file records this model's {what}, which llama.cpp may ignore"));
    }

    /// The rows of the tensor `name` in each layer that has it.
    fn rows(&self, name: &str) -> Vec<usize> {
        let named = self.net.tensors.found.iter().filter(|((_, own), _)| own == name);
        named.map(|(_, tensor)| tensor.rows()).collect()
    }

    fn sizes(&mut self) -> Result<()> {
        let (net, settings) = (self.net, self.net.settings);
        self.set("block_count", net.layers);
        self.set(CONTEXT[0], settings.size(CONTEXT)?);
        self.set("embedding_length", net.width);
        self.set("vocab_size", net.embedding().rows);
        self.set("attention.layer_norm_rms_epsilon", settings.epsilon()?);
        let dense = self.rows("ffn_up.weight");
        let inner =
            if dense.len() == net.layers { dense } else { settings.get(INNER_WIDTH)?.into_iter().collect() };
        self.set_by_layer(INNER_WIDTH[0], inner);
        self.set_by_layer("expert_shared_feed_forward_length", self.rows("ffn_up_shexp.weight"));
        if let Some(cap) = settings.get::<f64>(["", "final_logit_softcapping"])? {
            self.set("final_logit_softcapping", cap as f32);
        }
        if self.is(&gemma4::FAMILY) {
            self.set("embedding_length_per_layer_input", self.rows("inp_gate.weight").pop().unwrap_or(0));
            self.set("attention.shared_kv_layers", net.layers - net.graph.caches.len());
        }
        Ok(())
    }

    fn experts(&mut self) {
        let mut nodes = self.net.graph.nodes.iter();
        let Some(route) =
            nodes.find_map(|node| if let Op::Route(route) = &node.op { Some(route) } else { None })
        else {
            return;
        };
        self.set("expert_count", route.scales.len());
        self.set("expert_used_count", route.choices);
        // The gate's product follows the routing.
        if let Some(gate) = nodes.next() {
            self.set("expert_feed_forward_length", self.net.graph.width(gate.output));
        }
        if self.is(&qwen::QWEN3_MOE) && !route.among_chosen {
            self.set("expert_weights_norm", false);
            self.only_here("`norm_topk_prob` of false");
        }
    }

    fn recurrence(&mut self) -> Result<()> {
        let (net, mut recurrent, mut shape) = (self.net, vec![false; self.net.layers], None);
        for node in &net.graph.nodes {
            if let Op::GatedDelta(delta) = &node.op {
                (recurrent[node.layer], shape) = (true, Some(delta.shape));
            }
        }
        let Some(DeltaShape { key_heads, value_heads, key_size, value_size, .. }) = shape else {
            return Ok(());
        };
        self.set("ssm.conv_kernel", net.settings.size(["", "linear_conv_kernel_dim"])?);
        self.set("ssm.state_size", key_size);
        self.set("ssm.group_count", key_heads);
        self.set("ssm.time_step_rank", value_heads);
        self.set("ssm.inner_size", value_heads * value_size);
        let period = period_of(&recurrent);
        self.set("full_attention_interval", period.unwrap_or(4));
        if period.is_none() {
            self.set("attention.recurrent_layers", Array::Bool(recurrent));
            self.only_here("uneven order of layers");
        }
        let stated = Rope::new(net.settings, 0).get::<&[i64]>("", "mrope_section")?;
        let sections = stated.unwrap_or(&[11, 11, 10]).iter().copied().chain([0; 4]).take(4);
        self.set("rope.dimension_sections", Array::Int(sections.collect()));
        Ok(())
    }

    fn attention(&mut self) -> Result<Option<Tensor>> {
        let (graph, mut rotation) = (&self.net.graph, None);
        let mut layers: Vec<(&Attention, &Rotation)> = vec![];
        for node in &graph.nodes {
            match &node.op {
                // A layer rotates its queries first.
                Op::Rope(heads) => rotation = rotation.or(heads.rotation),
                Op::Attention(attention) => {
                    layers.extend(rotation.take().map(|id| (attention, &graph.rotations[id.0])))
                }
                _ => {}
            }
        }
        self.set_by_layer(
            "attention.head_count",
            layers.iter().map(|(layer, _)| layer.query.count).collect(),
        );
        let keys = layers.iter().map(|(layer, _)| graph.attended(layer).heads);
        self.set_by_layer("attention.head_count_kv", keys.collect());
        let windows: Vec<_> = layers.iter().map(|(layer, _)| graph.window(layer)).collect();
        self.windows(&windows);

        let has_two_rotations = self.is(&gemma3::FAMILY) || self.is(&gemma4::FAMILY);
        let mut divisors = None;
        for (local, suffix) in [(false, ""), (true, "_swa")] {
            let is_its = |index: &usize| (has_two_rotations && windows[*index].is_some()) == local;
            let Some((layer, rotation)) =
                (0..layers.len()).find(is_its).or((!local).then_some(0)).and_then(|index| layers.get(index))
            else {
                continue;
            };
            let rope = Rope { local, ..Rope::new(self.net.settings, layer.query.size) };
            self.set(&format!("rope.freq_base{suffix}"), rope.base()? as f32);
            if !local || self.is(&gemma4::FAMILY) {
                self.set(&format!("attention.key_length{suffix}"), layer.query.size);
                self.set(&format!("attention.value_length{suffix}"), layer.query.size);
                self.set(&format!("rope.dimension_count{suffix}"), 2 * rotation.frequencies.len());
            }
            if !local {
                divisors = self.scaling(&rope, rotation)?;
            }
        }
        Ok(divisors)
    }

    fn windows(&mut self, windows: &[Option<usize>]) {
        const PATTERN: &str = "attention.sliding_window_pattern";
        let Some(&window) = windows.iter().flatten().next() else { return };
        self.set("attention.sliding_window", window);
        let slides: Vec<_> = windows.iter().map(Option::is_some).collect();
        if self.is(&llama::LLAMA) || self.is(&llama::MINISTRAL) {
            self.only_here("sliding window");
        } else if self.is(&gemma4::FAMILY) {
            self.set(PATTERN, Array::Bool(slides));
        } else if let Some(period) = period_of(&slides) {
            if period != if self.is(&gpt_oss::FAMILY) { 2 } else { 6 } {
                self.set(PATTERN, period);
            }
        } else {
            self.set(PATTERN, Array::Bool(slides));
            self.only_here("uneven order of layers");
        }
    }

    fn scaling(&mut self, rope: &Rope<'_>, rotation: &Rotation) -> Result<Option<Tensor>> {
        if let Some((beta, length)) = rotation.growth {
            self.set("attention.temperature_scale", beta as f32);
            self.set("rope.scaling.original_context_length", length);
        }
        let factor = rope.positive("", "factor")?;
        let kind = rope.scaling()?.unwrap_or(if factor.is_some() { "linear" } else { "none" });
        if matches!(kind, "llama3" | "proportional") {
            let (base, pairs) = (rope.base()?, rotation.frequencies.len());
            let divisor = |(pair, frequency): (usize, &f64)| {
                ((base.powf(-(pair as f64) / pairs as f64) / frequency) as f32).min(STILL)
            };
            let divisors: Vec<_> = rotation.frequencies.iter().enumerate().map(divisor).collect();
            return Ok(Some(Tensor::of_floats("rope_freqs.weight", vec![pairs], &divisors)));
        }
        if matches!(kind, "linear" | "yarn") {
            self.set("rope.scaling.type", kind);
            self.set("rope.scaling.factor", factor.unwrap_or(1.0) as f32);
        }
        if kind == "yarn" {
            self.set("rope.scaling.original_context_length", rope.original_context()? as usize);
            self.set("rope.scaling.yarn_truncate", rope.get("", "truncate")?.unwrap_or(true));
            for name in ["beta_fast", "beta_slow"] {
                if let Some(number) = rope.positive("", name)? {
                    self.set(&format!("rope.scaling.yarn_{name}"), number as f32);
                }
            }
            // llama.cpp reads this for one family. The general factor makes up for any other magnitude.
            let strength = rope.positive("", "mscale_all_dim")?.filter(|_| self.is(&llama::MINISTRAL));
            if let Some(strength) = strength {
                self.set("rope.scaling.yarn_log_multiplier", strength as f32);
            }
            let implied = yarn_magnitude(factor.unwrap_or(1.0), strength.map(|all| (1.0, all)));
            if rotation.magnitude != implied {
                self.set("rope.scaling.attn_factor", (rotation.magnitude / implied) as f32);
            }
        }
        Ok(None)
    }
}

/// The `n` for which every `n`th flag is false, and no other.
fn period_of(flags: &[bool]) -> Option<usize> {
    let period = flags.iter().position(|&flag| !flag).unwrap_or(flags.len()) + 1;
    flags
        .iter()
        .enumerate()
        .all(|(index, &flag)| flag != (index + 1).is_multiple_of(period))
        .then_some(period)
}
