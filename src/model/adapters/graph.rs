//! Adds what adapters change to a graph's products and lookups.

use super::Adapter;
use super::factors::{Extent, Factors, transposed};
use crate::Result;
use crate::format::{Dialect, Tensor};
use crate::graph::{Activation, AdapterColumns, Experts, Given, Input, MatMul, Matrix, Op, ValueId};
use crate::model::experts::{self, Projection};
use crate::model::name::Name;
use crate::model::net::{Cut, Net};

/// A matrix as adapters may have it.
#[derive(Clone, Copy)]
pub(in crate::model) struct Target<'a> {
    pub name: Name<'a>,
    pub rows: usize,
    /// What of it the product has.
    pub cuts: &'a [Cut],
}

/// What one adapter adds to some rows of a stored tensor: `scale * b * a`.
pub(super) struct Delta {
    pub matrix: Matrix,
    pub cuts: Vec<Cut>,
    pub factors: Factors,
}

/// With the index of their adapter.
type Found = Vec<(usize, Factors)>;

impl<'a> Net<'a> {
    /// `product` is that of `input` with the target, to which other adapters may have been added already.
    pub(in crate::model) fn adapt(
        &mut self,
        product: ValueId,
        input: ValueId,
        target: Target<'_>,
    ) -> Result<ValueId> {
        let layer = self.tensors.layer();
        let dialect = self.tensors.dialect();
        let extent = Extent { experts: 1, rows: target.rows, columns: self.graph.width(input) };
        let mut found = self.find(|adapter| {
            target.name.of(adapter.dialect).map_or(Ok(None), |name| adapter.of_matrix(layer, name, extent))
        })?;
        for (index, factors) in &mut found {
            let is_foreign = self.adapters.list[*index].dialect != dialect;
            let reorderings =
                self.adapters.reorderings.iter().filter(|own| is_foreign && own.is_of(target.name));
            *factors = reorderings
                .fold(factors.clone(), |factors, own| factors.reordered(own, dialect))
                .cut(target.cuts);
        }
        Ok(self.add_products(product, input, None, found))
    }

    pub(in crate::model) fn adapt_experts(
        &mut self,
        product: ValueId,
        [input, route]: [ValueId; 2],
        block: &experts::Experts,
        projection: Projection,
    ) -> Result<ValueId> {
        let layer = self.tensors.layer();
        let extent = Extent {
            experts: block.count,
            rows: self.graph.width(product),
            columns: self.graph.width(input),
        };
        let found = self.find(|adapter| {
            let is_gguf = adapter.dialect == Dialect::Gguf;
            let apart = match is_gguf {
                true => adapter.of_matrix(layer, projection.gguf, extent)?,
                false => adapter.of_each_expert(layer, [block.module, projection.apart], extent)?,
            };
            let half = block.half(projection, is_gguf);
            let whole = Extent { rows: extent.rows << usize::from(half.is_some()), ..extent };
            let together = match (is_gguf, half.is_some()) {
                _ if apart.is_some() => return Ok(apart),
                (true, true) => adapter.of_matrix(layer, experts::GATE_AND_UP, whole)?,
                (true, false) => None,
                (false, true) => adapter.of_all_experts(layer, [block.module, block.joined], whole)?,
                (false, false) => {
                    adapter.of_all_experts(layer, [block.module, projection.together], whole)?
                }
            };
            Ok(together.map(|factors| factors.cut(half.as_slice())))
        })?;
        Ok(self.add_products(product, input, Some(Experts { route, count: block.count }), found))
    }

    /// `rows` are those of the table `name`, which has one for each token, times `scale`.
    pub(in crate::model) fn adapt_lookup(
        &mut self,
        rows: ValueId,
        name: Name<'_>,
        scale: f32,
    ) -> Result<ValueId> {
        let (lookup, _) = self.graph.gathers().find(|&(_, value)| value == rows).expect("it is a lookup's");
        let skips_embeddings = lookup.takes_embeddings;
        let extent = Extent { experts: 1, rows: lookup.table.columns, columns: lookup.table.rows };
        let found = self.find(|adapter| {
            name.of(adapter.dialect).map_or(Ok(None), |name| adapter.of_table(name, extent))
        })?;
        if self.adapters.deltas.is_some() {
            let turned =
                |(index, Factors { a, b, scale })| Ok((index, Factors { a: transposed(&b)?, b: a, scale }));
            return Ok(self.list_deltas(rows, found.into_iter().map(turned).collect::<Result<_>>()?));
        }
        if found.is_empty() {
            return Ok(rows);
        }
        let table = side_by_side(found.iter().map(|(_, own)| (own.a.clone(), 1.0)).collect());
        let narrow = self.graph.gather(Matrix::of_adapter(table), Input::Token, scale);
        Ok(self.add_widened(rows, narrow, None, &found, skips_embeddings))
    }

    fn find(
        &mut self,
        mut factors: impl FnMut(&mut Adapter<'a>) -> Result<Option<Factors>>,
    ) -> Result<Found> {
        let adapters = self.adapters.list.iter_mut().enumerate();
        adapters
            .filter_map(|(index, adapter)| Some(factors(adapter).transpose()?.map(|own| (index, own))))
            .collect()
    }

    fn add_products(
        &mut self,
        product: ValueId,
        input: ValueId,
        experts: Option<Experts>,
        found: Found,
    ) -> ValueId {
        if self.adapters.deltas.is_some() {
            return self.list_deltas(product, found);
        }
        if found.is_empty() {
            return product;
        }
        let count = experts.map_or(1, |experts| experts.count);
        let all = one_below_another(found.iter().map(|(_, own)| own.a.clone()).collect(), count);
        let narrow = self.multiply(input, all, experts);
        self.add_widened(product, narrow, experts, &found, false)
    }

    fn add_widened(
        &mut self,
        base: ValueId,
        narrow: ValueId,
        experts: Option<Experts>,
        found: &Found,
        skips_embeddings: bool,
    ) -> ValueId {
        let columns = |(adapter, own): &(usize, Factors)| AdapterColumns {
            adapter: *adapter,
            rank: own.rank(),
            usual_scale: self.adapters.list[*adapter].usual_scale,
        };
        let scales = Given::AdapterScales { adapters: found.iter().map(columns).collect(), skips_embeddings };
        let scales = self.graph.given(scales, self.graph.shape(narrow));
        let scaled = self.graph.glu(scales, narrow, Activation::Identity);
        let all = side_by_side(found.iter().map(|(_, own)| (own.b.clone(), own.scale)).collect());
        let change = self.multiply(scaled, all, experts);
        self.graph.add(base, change)
    }

    fn multiply(&mut self, input: ValueId, factor: Tensor, experts: Option<Experts>) -> ValueId {
        let factor = Matrix::of_adapter(factor);
        match experts {
            Some(Experts { route, count }) => self.graph.expert_mat_mul(input, route, count, factor, None),
            None => self.graph.mat_mul(input, factor, None),
        }
    }

    fn list_deltas(&mut self, value: ValueId, found: Found) -> ValueId {
        let matrix = match self.graph.nodes.iter().rfind(|node| node.output == value).map(|node| &node.op) {
            Some(Op::MatMul(MatMul { weights, .. })) => &weights[0],
            Some(Op::Gather(lookup)) => &lookup.table,
            _ => unreachable!("only products and lookups are adapted"),
        };
        for (index, mut factors) in found {
            factors.scale *= self.adapters.list[index].usual_scale;
            let cuts = self.cuts.get(&value).cloned().unwrap_or_default();
            self.adapters.deltas.get_or_insert_default().push(Delta {
                matrix: matrix.clone(),
                cuts,
                factors,
            });
        }
        value
    }
}

/// For each of so many `experts`, its rows of every part.
fn one_below_another(parts: Vec<Tensor>, experts: usize) -> Tensor {
    let ranks = parts
        .iter()
        .enumerate()
        .flat_map(|(part, own)| (0..own.rows() / experts).map(move |row| (part, row)));
    let ranks: Vec<_> = ranks.collect();
    let first = parts[0].clone();
    Tensor::computed(&first.name, [experts * ranks.len(), first.columns()], move |rows| {
        let read = |row: usize| {
            let (part, rank) = ranks[row % ranks.len()];
            let source = row / ranks.len() * (parts[part].rows() / experts) + rank;
            parts[part].values(source..source + 1)
        };
        Ok(rows.map(read).collect::<Result<Vec<_>>>()?.concat())
    })
}

/// Each part comes with a factor.
fn side_by_side(parts: Vec<(Tensor, f32)>) -> Tensor {
    let first = parts[0].0.clone();
    let width = parts.iter().map(|(part, _)| part.columns()).sum();
    Tensor::computed(&first.name, [first.rows(), width], move |rows| {
        let mut values = vec![0.0; rows.len() * width];
        let mut start = 0;
        for (part, factor) in &parts {
            for (row, own) in values.chunks_mut(width).zip(part.values(rows.clone())?.chunks(part.columns()))
            {
                row[start..].iter_mut().zip(own).for_each(|(value, own)| *value = factor * own);
            }
            start += part.columns();
        }
        Ok(values)
    })
}
