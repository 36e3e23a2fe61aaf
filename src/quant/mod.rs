//! Weight formats.

#[allow(non_camel_case_types, clippy::upper_case_acronyms)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q5_0,
    Q4_K,
    Q6_K,
    MXFP4,
}

impl Format {
    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q5_0,
        Self::Q4_K,
        Self::Q6_K,
        Self::MXFP4,
    ];

    fn layout(self) -> (&'static str, u32, usize, usize) {
        [
            ("F32", 0, 1, 4),
            ("F16", 1, 1, 2),
            ("BF16", 30, 1, 2),
            ("Q8_0", 8, 32, 34),
            ("Q4_0", 2, 32, 18),
            ("Q5_0", 6, 32, 22),
            ("Q4_K", 12, 256, 144),
            ("Q6_K", 14, 256, 210),
            ("MXFP4", 39, 32, 17),
        ][self as usize]
    }

    pub fn from_gguf_type(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.layout().1 == id)
    }

    pub fn name(self) -> &'static str {
        self.layout().0
    }

    pub fn block_values(self) -> usize {
        self.layout().2
    }

    pub fn block_bytes(self) -> usize {
        self.layout().3
    }

    pub fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_values() * self.block_bytes()
    }
}
