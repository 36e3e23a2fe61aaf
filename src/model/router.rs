//! Routing by sigmoids, with a bias that evens out the load and groups of experts, as DeepSeek V3 brought it.

use super::experts::{AMONG_CHOSEN, Experts};
use super::name::Name;
use super::net::Net;
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::graph::SigmoidRouting;

const FUNCTION: Name<'_> = Name::gguf("expert_gating_func");
const SOFTMAX: usize = 1;
const SIGMOID: usize = 2;
const SCALE: Name<'_> = Name::new("expert_weights_scale", "routed_scaling_factor");
const GROUPS: [Name<'_>; 2] =
    [Name::new("expert_group_count", "n_group"), Name::new("expert_group_used_count", "topk_group")];

#[derive(Clone, Copy)]
pub(super) struct SigmoidRouter {
    /// See [`SigmoidRouting::groups`].
    groups: [usize; 2],
    /// What a folder calls the bias.
    bias: &'static str,
}

/// What a family does where a GGUF file does not say.
#[derive(Clone, Copy)]
pub(super) struct Usual {
    pub is_sigmoid: bool,
    pub among_chosen: bool,
}

impl Experts {
    /// With the routing that the settings state. A folder always has sigmoids, and calls their `bias` so.
    pub fn with_routing(self, settings: &Settings<'_>, bias: &'static str, usual: Usual) -> Result<Self> {
        let among_chosen =
            settings.non_null(AMONG_CHOSEN)?.unwrap_or(usual.among_chosen || !settings.is_gguf());
        let experts = Self { among_chosen, scale: settings.factor_or(SCALE, 1.0)?, ..self };
        match settings.size_unless_zero(FUNCTION)? {
            Some(SOFTMAX) => return Ok(experts),
            None if settings.is_gguf() && !usual.is_sigmoid => return Ok(experts),
            None | Some(SIGMOID) => {}
            Some(_) => settings.expect(FUNCTION, SIGMOID)?,
        }
        let all = settings.size_unless_zero(GROUPS[0])?.unwrap_or(1);
        let chosen = settings.size_unless_zero(GROUPS[1])?.unwrap_or(all);
        ensure!(
            self.count.is_multiple_of(all) && chosen <= all && self.choices <= chosen * (self.count / all),
            InvalidModel,
            "the model is corrupt: it cannot choose {} of {} experts from {chosen} of {all} groups. Download or convert \
             it again",
            self.choices,
            self.count
        );
        Ok(Self { sigmoid: Some(SigmoidRouter { groups: [all, chosen], bias }), ..experts })
    }

    pub(super) fn write_routing(&self, gguf: &mut Writer) {
        gguf.set(FUNCTION, SIGMOID);
        gguf.set(AMONG_CHOSEN, self.among_chosen);
        gguf.set(SCALE, self.scale);
        for (name, count) in GROUPS.into_iter().zip(self.sigmoid.into_iter().flat_map(|router| router.groups))
        {
            gguf.set(name, count);
        }
    }
}

impl SigmoidRouter {
    pub fn routing(self, net: &mut Net<'_>, experts: usize) -> Result<SigmoidRouting> {
        let name = Name::new("exp_probs_b.bias", self.bias);
        let bias = net.tensors.optional_vector(name, "", &[experts])?.unwrap_or(vec![0.0; experts].into());
        net.tensors.record_vector(name, "", &[experts], &bias);
        Ok(SigmoidRouting { bias, groups: self.groups })
    }
}
