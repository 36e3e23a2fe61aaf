//! The variant that an adapter uses for each kind of work: by default, or as it was measured.

use std::fmt;

use super::capabilities::Capabilities;
use super::restrictions::Kernels;
use super::variant::{Variant, Work};
use crate::backend::record::Record;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tuning {
    pub(super) capabilities: Capabilities,
    variants: [Variant; Work::ALL.len()],
}

impl Tuning {
    pub(super) fn defaults(capabilities: Capabilities, kernels: Option<Kernels>) -> Self {
        let variants = Work::ALL.map(|work| {
            let ladder = work.ladder(capabilities);
            match kernels {
                _ if capabilities.is_software => work.for_software(),
                Some(Kernels::Baseline | Kernels::Float) => ladder[ladder.len() - 1],
                _ => ladder[0],
            }
        });
        Self { capabilities, variants }
    }

    pub fn of(self, work: Work) -> Variant {
        self.variants[work as usize]
    }

    pub fn with(mut self, work: Work, variant: Variant) -> Self {
        self.variants[work as usize] = variant;
        self
    }

    /// Attention is not timed: matrices pay there if they pay in a prompt's products.
    pub fn with_attention_to_match(self) -> Self {
        let has_matrices = self.of(Work::Prompt).uses_matrices();
        self.with(
            Work::Attention,
            if has_matrices { Variant::CooperativeAttention } else { Variant::Attention },
        )
    }

    /// With the next simpler variant in the place of each of `faulty`, unless none of them has one.
    pub(super) fn without(self, faulty: &[Variant]) -> Option<Self> {
        let replace = |tuning: Self, work: Work| {
            let ladder = work.ladder(self.capabilities);
            let own = self.of(work);
            // A measured variant may be on no rung, and then gives way to the simplest.
            let rung = ladder.iter().position(|&rung| rung == own).map_or(ladder.len() - 1, |rung| rung + 1);
            ladder.get(rung).filter(|_| faulty.contains(&own)).map_or(tuning, |&next| tuning.with(work, next))
        };
        Some(Work::ALL.into_iter().fold(self, replace)).filter(|simpler| *simpler != self)
    }

    pub(super) fn uses(self, property: impl Fn(Variant) -> bool) -> bool {
        self.variants.into_iter().any(property)
    }

    /// Where the measured choice is kept, as it displays. The version changes when a name changes its meaning.
    pub(super) fn record(info: &wgpu::AdapterInfo) -> Option<Record> {
        Record::of("tuning", 2, info)
    }

    /// Only candidates are accepted, so no file can ask for a kernel that was never validated.
    pub(super) fn parse(text: &[u8], capabilities: Capabilities) -> Option<Self> {
        let mut names = str::from_utf8(text).ok()?.split(", ");
        let tuning = Work::ALL.into_iter().try_fold(Self::defaults(capabilities, None), |tuning, work| {
            let name = names.next()?;
            let variant =
                work.candidates(capabilities).into_iter().find(|variant| variant.to_string() == name)?;
            Some(tuning.with(work, variant))
        });
        tuning.filter(|_| names.next().is_none())
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.variants.map(|variant| variant.to_string()).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RDNA_2: Capabilities =
        Capabilities { narrowest: 32, widest: 64, has_integer_units: true, ..Capabilities::BASELINE };
    const RDNA_3: Capabilities = Capabilities { matrix_side: Some(16), ..RDNA_2 };
    const APPLE: Capabilities =
        Capabilities { narrowest: 32, widest: 32, matrix_side: Some(8), ..Capabilities::BASELINE };

    #[test]
    fn defaults_follow_the_adapter() {
        let without_subgroups = Capabilities { has_integer_units: true, ..Capabilities::BASELINE };
        for (capabilities, expected) in [
            (RDNA_3, ["mat_vec_staged 2x1/32 int8", "mat_cooperative 128x128", "attention_cooperative"]),
            (RDNA_2, ["mat_vec_staged 2x1/32 int8", "mat_tiled 128x64/8x8 int8", "attention"]),
            (APPLE, ["mat_vec_staged 4x1/32", "mat_cooperative 64x64", "attention_cooperative"]),
            (without_subgroups, ["mat_vec_staged 4x1/32", "mat_tiled 128x64/8x8 int8", "attention"]),
            (Capabilities { is_software: true, ..RDNA_3 }, ["mat_vec 8x1/1", "mat_vec 4x8/1", "attention"]),
        ] {
            let tuning = Tuning::defaults(capabilities, None);
            let works = [Work::OneToken, Work::Prompt, Work::Attention];
            assert_eq!(works.map(|work| tuning.of(work).to_string()), expected);
        }
    }

    #[test]
    fn a_faulty_variant_is_replaced_alone_until_none_is_simpler() {
        for start in Work::Prompt.candidates(RDNA_3) {
            let defaults = Tuning::defaults(RDNA_3, None);
            let first = Some(defaults.with(Work::Prompt, start));
            let steps = std::iter::successors(first, |tuning| tuning.without(&[tuning.of(Work::Prompt)]));
            let simplest = Tuning::defaults(RDNA_3, Some(Kernels::Float)).of(Work::Prompt);
            let last = steps.take(9).last().unwrap();
            // Experts use one of the same variants, and so lose it too.
            let last = last.with(Work::Experts, defaults.of(Work::Experts));
            assert_eq!(last, defaults.with(Work::Prompt, simplest), "{start}");
        }
    }

    #[test]
    fn only_lists_of_candidates_parse() {
        let defaults = Tuning::defaults(RDNA_3, None);
        for work in Work::ALL {
            for tuning in work.candidates(RDNA_3).into_iter().map(|variant| defaults.with(work, variant)) {
                assert_eq!(Tuning::parse(tuning.to_string().as_bytes(), RDNA_3), Some(tuning));
            }
        }
        let text = defaults.to_string();
        assert_eq!(Tuning::parse(text.as_bytes(), RDNA_2), None);
        for text in [text.replace("128x128", "640x128"), format!("{text}, {text}"), text[..26].into()] {
            assert_eq!(Tuning::parse(text.as_bytes(), RDNA_3), None, "{text}");
        }
    }
}
