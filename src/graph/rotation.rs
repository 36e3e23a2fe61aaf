//! Rotary position embeddings, as tables of angles that the host fills in.

/// A rotary position embedding, over the first `2 * frequencies.len()` values of each head.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Rotation {
    /// Radians a position, for each pair.
    pub frequencies: Vec<f64>,
    pub magnitude: f64,
    /// `(beta, length)`: a further factor of `1 + beta * ln(1 + floor(position / length))`.
    pub growth: Option<(f64, usize)>,
    pub pairing: Pairing,
    /// For each pair, which axis of a position turns it. Empty if the first turns all.
    pub axes: Vec<usize>,
    /// `(length, frequencies)`: those for every position of a sequence that is longer than that.
    pub long: Option<(usize, Vec<f64>)>,
    /// A token turns by the position of the one so many before it.
    pub lag: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// Values `2i` and `2i + 1`, as GGUF files of the Llama family have them.
    Adjacent,
    /// Values `i` and `i + pairs`, as in transformers.
    Halves,
}

impl Rotation {
    pub fn new(frequencies: Vec<f64>, pairing: Pairing) -> Self {
        Self { frequencies, magnitude: 1.0, growth: None, pairing, axes: vec![], long: None, lag: 0 }
    }

    /// Each pair's cosine and sine. Angles are f64 on the host, as f32 loses them deep in a context.
    pub fn angles(&self, position: [usize; 3], is_long: bool) -> impl Iterator<Item = [f32; 2]> {
        let growth = self.growth.map_or(0.0, |(beta, length)| beta * ((position[0] / length) as f64).ln_1p());
        let magnitude = self.magnitude * (1.0 + growth);
        let frequencies = self.long.as_ref().filter(|_| is_long).map_or(&self.frequencies, |(_, long)| long);
        frequencies.iter().enumerate().map(move |(pair, frequency)| {
            let axis = self.axes.get(pair).copied().unwrap_or(0);
            let (sin, cos) = (frequency * position[axis] as f64).sin_cos();
            [(cos * magnitude) as f32, (sin * magnitude) as f32]
        })
    }

    /// Where in a head the two values of `pair` are.
    pub fn members(&self, pair: usize) -> (usize, usize) {
        match self.pairing {
            Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            Pairing::Halves => (pair, pair + self.frequencies.len()),
        }
    }
}
