//! Ways to open an adapter other than at its best.

/// Holds an adapter to less than it can do, as a weaker one would be.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Restrictions {
    /// Use no optional feature.
    pub baseline: bool,
    /// Use a real GPU's tile sizes on a software adapter too.
    pub hardware_tiles: bool,
    pub binding_limit: Option<u64>,
    /// Use these, whatever was measured.
    pub tiles: Option<super::Tiles>,
    /// A piece of WGSL, and the fault that replaces it.
    #[cfg(test)]
    pub planted: Option<(&'static str, &'static str)>,
    /// See [`super::hostile`].
    #[cfg(test)]
    pub hostile: bool,
}
