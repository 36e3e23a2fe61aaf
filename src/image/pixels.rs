//! A decoded picture.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub fn square(side: usize) -> Self {
        Self { width: side, height: side }
    }

    pub fn area(self) -> usize {
        self.width * self.height
    }

    pub fn map(self, change: impl Fn(usize) -> usize) -> Self {
        Self { width: change(self.width), height: change(self.height) }
    }
}

/// By row, then column, then red, green and blue.
#[derive(Clone)]
pub(crate) struct Pixels {
    pub size: Size,
    pub values: Vec<u8>,
}

impl Pixels {
    pub fn row(&self, row: usize) -> &[u8] {
        &self.values[3 * row * self.size.width..][..3 * self.size.width]
    }

    /// The squares of this side, by row.
    pub fn squares(&self, side: usize) -> Vec<Self> {
        let count = self.size.map(|length| length / side);
        let square = |index: usize| {
            let (top, left) = (index / count.width * side, index % count.width * side);
            let rows: Vec<_> = (top..top + side).map(|row| &self.row(row)[3 * left..][..3 * side]).collect();
            Self { size: Size::square(side), values: rows.concat() }
        };
        (0..count.area()).map(square).collect()
    }
}
