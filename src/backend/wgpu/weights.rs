//! Uploads matrices as shards of rows, each within one binding and repacked for aligned loads.

use std::ops::{Range, RangeInclusive};

use super::context::Context;
use crate::backend::host;
use crate::backend::planes::{BlockLayout, runs_of_a_format};
use crate::error::{Result, ensure};
use crate::graph::{MatMul, Matrix};
use crate::quant::Format;

const CHUNK_BYTES: usize = 1 << 20;
/// A section whose largest weight has one of these binary exponents loses nothing that matters as f16.
const EXPONENTS_FOR_HALVES: RangeInclusive<i32> = -8..=14;
/// Each adds a copy of the kernel to a shader. Q, K and V need three at most.
const MOST_SECTIONS: usize = 4;

/// One binding, and so one dispatch.
#[derive(Clone)]
pub(super) struct Shard {
    pub buffer: wgpu::Buffer,
    pub sections: Vec<Section>,
    /// Whether its weights may be rounded to f16.
    pub fits_halves: bool,
}

impl Shard {
    /// Of the stack.
    pub fn rows(&self) -> Range<usize> {
        self.sections[0].rows.start..self.sections[self.sections.len() - 1].rows.end
    }
}

/// The rows of a shard that share a format. Places are in bytes.
#[derive(Clone)]
pub(super) struct Section {
    pub format: Format,
    /// Of the stack.
    pub rows: Range<usize>,
    pub quads_start: usize,
    /// Where the second plane starts. The format's codebook ends there.
    pub narrow_start: usize,
    end: usize,
}

impl Section {
    fn new(format: Format, rows: Range<usize>, columns: usize, after: usize) -> Self {
        let layout = BlockLayout::of(format);
        let blocks = rows.len() * columns.div_ceil(layout.values);
        let quads_start = after.next_multiple_of(16);
        let narrow_start = quads_start + blocks * layout.quads.len() + size_of_val(format.codebook());
        Self { format, rows, quads_start, narrow_start, end: narrow_start + blocks * layout.narrow_bytes() }
    }
}

/// Matrices of one width, seen as one: each after the other, or two with their rows taking turns.
pub(super) struct Stack<'a> {
    pub matrices: &'a [Matrix],
    pub alternating: bool,
}

/// Where a shard's bytes go.
enum Target<'a> {
    Device(&'a wgpu::Buffer),
    Host(&'a mut [u8]),
}

impl Target<'_> {
    async fn write(&mut self, context: &Context, offset: usize, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Device(buffer) => context.upload(buffer, offset as u64, bytes).await?,
            Self::Host(all) => all[offset..][..bytes.len()].copy_from_slice(bytes),
        }
        Ok(())
    }
}

fn bytes_of(sections: &[Section]) -> usize {
    sections[sections.len() - 1].end.next_multiple_of(16)
}

impl<'a> Stack<'a> {
    pub fn of(op: &'a MatMul) -> Self {
        Self { matrices: &op.weights, alternating: op.glu.is_some() }
    }

    pub async fn upload(&self, context: &Context) -> Result<Vec<Shard>> {
        let mut shards = vec![];
        for sections in self.divide(context)? {
            let buffer = context.try_storage(bytes_of(&sections) as u64)?;
            let fits_halves = self.write(context, Target::Device(&buffer), &sections).await?;
            shards.push(Shard { buffer, sections, fits_halves });
        }
        Ok(shards)
    }

    pub fn shard_bytes(&self, context: &Context) -> Result<Vec<u64>> {
        Ok(self.divide(context)?.iter().map(|sections| bytes_of(sections) as u64).collect())
    }

    /// Gives shards in the buffers of `room`, and the bytes that each must get before it is used.
    pub async fn stow(&self, context: &Context, room: &[wgpu::Buffer]) -> Result<(Vec<Shard>, Vec<Vec<u8>>)> {
        let mut shards = vec![];
        let mut stowed = vec![];
        for (sections, buffer) in self.divide(context)?.into_iter().zip(room) {
            let mut bytes = host::zeros(bytes_of(&sections))?;
            let fits_halves = self.write(context, Target::Host(&mut bytes), &sections).await?;
            shards.push(Shard { buffer: buffer.clone(), sections, fits_halves });
            stowed.push(bytes);
        }
        Ok((shards, stowed))
    }

    /// Gives [`Shard::fits_halves`].
    async fn write(&self, context: &Context, mut target: Target<'_>, sections: &[Section]) -> Result<bool> {
        let mut fits_halves = true;
        for section in sections {
            let exponent = self.write_section(context, &mut target, section).await?;
            // Whoever stores F32 wants its precision.
            fits_halves &= section.format != Format::F32
                && exponent.is_none_or(|exponent| EXPONENTS_FOR_HALVES.contains(&exponent));
        }
        Ok(fits_halves)
    }

    /// The sections of each shard.
    fn divide(&self, context: &Context) -> Result<Vec<Vec<Section>>> {
        let mut shards = Vec::<Vec<Section>>::new();
        let mut start = 0;
        for run in runs_of_a_format(self.matrices) {
            let format = run[0].format;
            let columns = run[0].columns;
            let row_bytes: usize = BlockLayout::of(format).row_bytes(columns).iter().sum();
            let reserved = 16 + size_of_val(format.codebook()) as u64;
            let fitting = (context.binding_limit.saturating_sub(reserved) / row_bytes as u64) as usize;
            // Even, so that a gate stays with its up.
            let most = fitting & !1;
            ensure!(
                most > 0,
                Unsupported[Cpu],
                "the rows of {} are too long for {}. Use the CPU",
                run[0].name(),
                context.info.name
            );
            let end = start + run.iter().map(|matrix| matrix.rows).sum::<usize>();
            for first in (start..end).step_by(most) {
                let section = |after| Section::new(format, first..end.min(first + most), columns, after);
                let joined = shards.last_mut().filter(|_| first == start).and_then(|shard| {
                    let next = section(shard[shard.len() - 1].end);
                    let fits = shard.len() < MOST_SECTIONS
                        && next.end.next_multiple_of(16) as u64 <= context.binding_limit;
                    fits.then(|| shard.push(next))
                });
                if joined.is_none() {
                    shards.push(vec![section(0)]);
                }
            }
            start = end;
        }
        Ok(shards)
    }

    /// Gives the [`largest_exponent`] of the section.
    async fn write_section(
        &self,
        context: &Context,
        target: &mut Target<'_>,
        section: &Section,
    ) -> Result<Option<i32>> {
        let &Section { format, ref rows, quads_start, narrow_start, .. } = section;
        let layout = BlockLayout::of(format);
        let columns = self.matrices[0].columns;
        let [quad_bytes, narrow_bytes] = layout.row_bytes(columns);
        // Backwards, so that kernels find each word from the start of the second plane alone.
        let codebook: Vec<u8> = format.codebook().iter().rev().flat_map(|word| word.to_le_bytes()).collect();
        target.write(context, narrow_start - codebook.len(), &codebook).await?;
        // A multiple of 4, so that each chunk's narrow bytes start on a word.
        let chunk_rows = CHUNK_BYTES.div_ceil(quad_bytes).next_multiple_of(4);
        let mut exponent = None;
        for first in rows.clone().step_by(chunk_rows) {
            context.pause_if_due().await;
            let pieces = self.pieces(first..rows.end.min(first + chunk_rows));
            let read =
                pieces.iter().map(|(matrix, rows)| matrix.read(rows.clone())).collect::<Result<Vec<_>>>()?;
            let mut sources =
                pieces.iter().zip(&read).map(|((matrix, _), bytes)| bytes.chunks(matrix.row_bytes()));
            let sources: Vec<&[u8]> = match (self.alternating, sources.next()) {
                (true, Some(gates)) => gates.zip(sources.flatten()).flat_map(<[_; 2]>::from).collect(),
                (_, first) => first.into_iter().chain(sources).flatten().collect(),
            };
            let [quads, mut narrow] = layout.repack(&sources, columns);
            exponent = exponent.max(largest_exponent(format, &quads, &narrow));

            let before = first - rows.start;
            target.write(context, quads_start + before * quad_bytes, &quads).await?;
            if narrow_bytes > 0 {
                narrow.resize(narrow.len().next_multiple_of(4), 0);
                target.write(context, narrow_start + before * narrow_bytes, &narrow).await?;
            }
        }
        Ok(exponent)
    }

    /// The rows of each matrix that make up `rows` of the stack.
    fn pieces(&self, rows: Range<usize>) -> Vec<(&Matrix, Range<usize>)> {
        let mut pieces = vec![];
        let mut start = 0;
        for matrix in self.matrices {
            let within = |row: usize| {
                if self.alternating { row / 2 } else { row.saturating_sub(start).min(matrix.rows) }
            };
            pieces.push((matrix, within(rows.start)..within(rows.end)));
            start += matrix.rows;
        }
        pieces.retain(|(_, rows)| !rows.is_empty());
        pieces
    }
}

/// The binary exponent of the largest weight in two planes, where the format has a wider range than f16.
fn largest_exponent(format: Format, quads: &[u8], narrow: &[u8]) -> Option<i32> {
    match format {
        Format::BF16 => {
            let magnitudes = quads.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes) & 0x7fff);
            Some(i32::from(magnitudes.fold(0, u16::max) >> 7) - 127)
        }
        // The largest code is 6.
        Format::MXFP4 => Some(i32::from(narrow.iter().copied().fold(0, u8::max)) - 127 + 2),
        // The largest code is 448.
        Format::F8_SCALED => {
            let scales = narrow.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes) & 0x7fff_ffff);
            Some((scales.fold(0, u32::max) >> 23) as i32 - 127 + 9)
        }
        _ => None,
    }
}
