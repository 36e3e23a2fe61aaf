//! Finds one adapter's factors for a matrix, in any of the ways that they are stored.

use super::Adapter;
use crate::Result;
use crate::format::{Dialect, Tensor};
use crate::model::net::Cut;
use crate::model::writer::Reordering;

/// Both hold the rows of each expert, one after the other.
#[derive(Clone)]
pub(super) struct Factors {
    pub a: Tensor,
    pub b: Tensor,
    pub scale: f32,
}

/// Of the matrix that is adapted.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub experts: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Factors {
    pub fn rank(&self) -> usize {
        self.b.columns()
    }

    pub fn cut(self, cuts: &[Cut]) -> Self {
        let b = cuts.iter().fold(self.b, |b, cut| b.pick_rows(cut.period, cut.kept.clone()));
        Self { b, ..self }
    }

    /// From one kind of checkpoint's order to the other's.
    pub fn reordered(self, reordering: &Reordering, wanted: Dialect) -> Self {
        let length = if reordering.is_of_columns { self.a.columns() } else { self.b.rows() };
        let mut order: Vec<usize> = (0..length).collect();
        for in_gguf in 0..length {
            let in_folder = (reordering.source)(in_gguf, length);
            match wanted {
                Dialect::Gguf => order[in_gguf] = in_folder,
                Dialect::HuggingFace => order[in_folder] = in_gguf,
            }
        }
        match reordering.is_of_columns {
            true => Self { a: self.a.mapped(|value| value).with_columns_in(order), ..self },
            false => Self { b: self.b.with_rows_in(order), ..self },
        }
    }
}

/// Reads all of a matrix for any of its columns, so it is for those with few rows.
pub(super) fn transposed(matrix: &Tensor) -> Result<Tensor> {
    let [rows, columns] = [matrix.rows(), matrix.columns()];
    let values = matrix.values(0..rows)?;
    let turned: Vec<f32> = (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect();
    Ok(Tensor::of_floats(&matrix.name, vec![columns, rows], &turned))
}

impl<'a> Adapter<'a> {
    /// The pair under a name, which from now on counts as used, with its module's path.
    fn take(&mut self, layer: Option<usize>, name: &str) -> Result<Option<(&'a str, [&'a Tensor; 2])>> {
        let Some((_, pair)) = self.pairs.iter_mut().find(|(key, _)| **key == (layer, name)) else {
            return Ok(None);
        };
        pair.is_used = true;
        match pair.factors {
            [Some(a), Some(b)] => Ok(Some((pair.module, [a, b]))),
            [Some(half), None] | [None, Some(half)] => {
                Err(self.refusal(half, "lacks its other factor. Save or download the adapter again"))
            }
            [None, None] => Ok(None),
        }
    }

    fn checked(&self, module: &str, [a, b]: [Tensor; 2], extent: Extent) -> Result<Factors> {
        let rank = b.columns().max(1);
        let shapes = [[extent.experts * rank, extent.columns], [extent.experts * extent.rows, rank]];
        for (tensor, wanted) in [&a, &b].into_iter().zip(shapes) {
            let own = [tensor.rows(), tensor.columns()];
            if own != wanted {
                let problem = format!(
                    "has shape {own:?}, and this model calls for {wanted:?}. Use the model that the adapter was trained on"
                );
                return Err(self.refusal(tensor, problem));
            }
        }
        Ok(Factors { scale: self.alphas.scale(module, rank), a, b })
    }

    pub fn of_matrix(&mut self, layer: Option<usize>, name: &str, extent: Extent) -> Result<Option<Factors>> {
        let found = self.take(layer, name)?;
        found.map(|(module, factors)| self.checked(module, factors.map(Tensor::clone), extent)).transpose()
    }

    /// Its `a` has a row for each token. `extent` is that of the table, turned.
    pub fn of_table(&mut self, name: &str, extent: Extent) -> Result<Option<Factors>> {
        let Some((module, [a, b])) = self.take(None, name)? else { return Ok(None) };
        let by_rank = if self.dialect == Dialect::Gguf { transposed(a)? } else { a.clone() };
        let factors = self.checked(module, [by_rank, b.clone()], extent)?;
        Ok(Some(Factors { a: transposed(&factors.a)?, ..factors }))
    }

    /// Where PEFT has a module for each expert.
    pub fn of_each_expert(
        &mut self,
        layer: Option<usize>,
        [module, projection]: [&str; 2],
        extent: Extent,
    ) -> Result<Option<Factors>> {
        let own = |expert| {
            self.of_matrix(layer, &format!("{module}.{expert}.{projection}"), Extent { experts: 1, ..extent })
        };
        let found = (0..extent.experts).map(own).collect::<Result<Vec<_>>>()?;
        let found: Vec<_> = found.into_iter().flatten().collect();
        let Some(first) = found.first() else { return Ok(None) };
        if found.len() < extent.experts
            || found.iter().any(|own| (own.rank(), own.scale) != (first.rank(), first.scale))
        {
            return Err(self.refusal(
                &first.a,
                "is not matched in every other expert, which Sconce needs. Merge it with PEFT",
            ));
        }
        let stacked = |side: fn(&Factors) -> &Tensor| {
            Tensor::stacked(found.iter().map(|own| side(own).mapped(|value| value)).collect())
        };
        Ok(Some(Factors { a: stacked(|own| &own.a), b: stacked(|own| &own.b), scale: first.scale }))
    }

    /// Where PEFT adapts a parameter that holds all experts. It names the module alone, so the shapes tell which.
    pub fn of_all_experts(
        &mut self,
        layer: Option<usize>,
        [module, parameter]: [&str; 2],
        extent: Extent,
    ) -> Result<Option<Factors>> {
        let Extent { experts, rows, columns } = extent;
        let fits = |name: &String| {
            let pair = self.pairs.iter().find(|(key, _)| **key == (layer, name.as_str()));
            matches!(pair.map(|(_, pair)| pair.factors), Some([Some(a), Some(b)])
                if (a.columns(), b.rows()) == (columns, rows) && b.columns().is_multiple_of(experts))
        };
        let Some(name) = [module.to_owned(), format!("{module}.base_layer")].into_iter().find(fits) else {
            return Ok(None);
        };
        let Some((path, [a, b])) = self.take(layer, &name)? else { return Ok(None) };
        // B's columns go by rank, and then by expert.
        let rank = b.columns() / experts;
        let values = b.values(0..rows)?;
        let source = |at: usize| (at / rank % rows * rank + at % rank) * experts + at / rank / rows;
        let sorted: Vec<f32> = (0..values.len()).map(|at| values[source(at)]).collect();
        let b = Tensor::of_floats(&b.name, vec![experts * rows, rank], &sorted);
        self.checked(&format!("{}.{parameter}", path.trim_end_matches(".base_layer")), [a.clone(), b], extent)
            .map(Some)
    }
}
