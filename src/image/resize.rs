//! Resampling that gives the very bytes that transformers' processors get from torchvision: across and then down, with
//! weights of 16 bits, and rounded after each pass. Other libraries differ in one of those.

use std::f64::consts::PI;

use rayon::prelude::*;

use super::{Pixels, Size};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// For each place of the result, the first place of the source that it reads, and the weights from there on.
struct Taps {
    runs: Vec<(usize, Vec<i16>)>,
    /// The weights' bits after the point.
    precision: u32,
}

impl Taps {
    fn new(filter: Filter, from: usize, to: usize) -> Self {
        let scale = from as f64 / to as f64;
        // When shrinking, the filter widens, so that every pixel counts.
        let stretch = scale.max(1.0);
        let radius = filter.radius() * stretch;
        let run = |place: usize| {
            let centre = scale * (place as f64 + 0.5);
            let read = (centre - radius + 0.5) as usize..from.min((centre + radius + 0.5) as usize);
            let weights: Vec<f64> = read
                .clone()
                .map(|source| filter.weight((source as f64 - centre + 0.5) * stretch.recip()))
                .collect();
            let total: f64 = weights.iter().sum();
            (read.start, weights.into_iter().map(|weight| weight / total).collect::<Vec<_>>())
        };
        let runs: Vec<_> = (0..to).map(run).collect();
        let largest = runs.iter().flat_map(|(_, weights)| weights).copied().fold(0.0, f64::max);
        let precision = (0..22).find(|bits| 0.5 + largest * f64::from(2 << bits) >= 32768.0).unwrap_or(22);
        let whole = |weight: &f64| (weight * f64::from(1 << precision)).round() as i16;
        Self {
            runs: runs.iter().map(|(first, weights)| (*first, weights.iter().map(whole).collect())).collect(),
            precision,
        }
    }

    fn byte(&self, sum: i32) -> u8 {
        ((sum + (1 << (self.precision - 1))) >> self.precision).clamp(0, 255) as u8
    }
}

impl Pixels {
    pub fn resized(mut self, size: Size, filter: Filter) -> Self {
        if size.width != self.size.width {
            self = self.with_width(&Taps::new(filter, self.size.width, size.width));
        }
        if size.height != self.size.height {
            self = self.with_height(&Taps::new(filter, self.size.height, size.height));
        }
        self
    }

    fn with_width(&self, taps: &Taps) -> Self {
        Self::by_rows(Size { width: taps.runs.len(), ..self.size }, |row, target| {
            let source: &[[u8; 3]] = self.row(row).as_chunks().0;
            for (pixel, (first, weights)) in target.as_chunks_mut().0.iter_mut().zip(&taps.runs) {
                let mut sums = [0; 3];
                for (own, &weight) in source[*first..].iter().zip(weights) {
                    sums =
                        [0, 1, 2].map(|channel| sums[channel] + i32::from(own[channel]) * i32::from(weight));
                }
                *pixel = sums.map(|sum| taps.byte(sum));
            }
        })
    }

    fn with_height(&self, taps: &Taps) -> Self {
        Self::by_rows(Size { height: taps.runs.len(), ..self.size }, |row, target| {
            let (first, weights) = &taps.runs[row];
            let mut sums = vec![0; target.len()];
            for (source, &weight) in (*first..).zip(weights) {
                for (sum, &own) in sums.iter_mut().zip(self.row(source)) {
                    *sum += i32::from(own) * i32::from(weight);
                }
            }
            target.iter_mut().zip(sums).for_each(|(value, sum)| *value = taps.byte(sum));
        })
    }

    fn by_rows(size: Size, fill: impl Fn(usize, &mut [u8]) + Sync) -> Self {
        let mut values = vec![0; 3 * size.area()];
        values.par_chunks_mut(3 * size.width).enumerate().for_each(|(row, target)| fill(row, target));
        Self { size, values }
    }
}
