//! One permutation of a kernel.

use std::fmt;

use super::variant::Variant;
use crate::quant::Format;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Constant {
    Count(usize),
    Flag(bool),
}

/// A storage buffer that the kernel declares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Binding {
    pub name: &'static str,
    pub writable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Shader {
    pub kernel: &'static str,
    /// What to replace if it fails.
    pub variant: Option<Variant>,
    /// Of the sections of the `weights` binding.
    pub formats: Vec<Format>,
    pub constants: Vec<(&'static str, Constant)>,
    /// The fields of the uniform `p`, which is binding 0, in the order that the host writes them. `repeat` follows.
    pub parameters: Vec<&'static str>,
    /// From binding 1 on.
    pub bindings: Vec<Binding>,
    /// Whether `p` has a dynamic offset, which costs the host and some drivers on every dispatch.
    pub repeats: bool,
}

impl fmt::Display for Shader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kernel)?;
        self.formats.iter().try_for_each(|format| write!(f, " {}", format.name()))?;
        self.constants.iter().try_for_each(|(name, constant)| match constant {
            Constant::Count(0) | Constant::Flag(false) => Ok(()),
            Constant::Count(count) => write!(f, " {name}={count}"),
            Constant::Flag(true) => write!(f, " {name}"),
        })
    }
}
