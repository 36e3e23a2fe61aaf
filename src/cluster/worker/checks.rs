//! Every number from the network is checked against the plan before a back end sees it.

use crate::cluster::payloads::Load;
use crate::error::{Error, Result, error};
use crate::graph::{Batch, Capacity, PAGE, Place, Plan, Span, Store, Subgraph, ValueId};

pub(super) fn refusal(what: &str) -> Error {
    error!(Device, "it refuses a message, because {what}. Install one build on every machine, or report this")
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(refusal(otherwise)) }
}

pub(super) fn load(load: &Load, layers: usize) -> Result<()> {
    let Capacity { tokens, outputs, sequences, context, pool, .. } = load.capacity;
    require(!load.layers.is_empty() && load.layers.end <= layers + 1, "the model has no such layers")?;
    let bounds = [
        (tokens, Capacity::MOST_TOKENS),
        (outputs, Capacity::MOST_TOKENS),
        (sequences, Capacity::MOST_SEQUENCES),
        (context, pool.min(Capacity::MOST_CONTEXT)),
    ];
    require(bounds.iter().all(|(size, most)| (1..=*most).contains(size)), "a capacity is out of range")
}

pub(super) fn batch(batch: &Batch, plan: &Plan, vocabulary: usize) -> Result<()> {
    let capacity = plan.capacity;
    let tokens = batch.tokens.len();
    require(
        (1..=capacity.tokens).contains(&tokens)
            && batch.outputs.len() <= capacity.outputs
            && batch.spans.len() <= capacity.sequences,
        "a batch is empty or too large",
    )?;
    require(
        batch.tokens.iter().all(|&token| (token as usize) < vocabulary),
        "a token is not in the vocabulary",
    )?;
    require(batch.outputs.iter().all(|&row| (row as usize) < tokens), "an output is not in its batch")?;
    let mut row = 0;
    let mut is_taken = vec![false; capacity.slots()];
    for span in &batch.spans {
        require(
            span.rows.start == row && !span.rows.is_empty() && span.rows.end <= tokens,
            "sequences do not lie end to end",
        )?;
        require(
            span.start < capacity.context && span.end() <= capacity.context,
            "a sequence is longer than the context",
        )?;
        require(
            [span.slot]
                .into_iter()
                .chain(span.source)
                .all(|slot| is_taken.get_mut(slot).is_some_and(|taken| !std::mem::replace(taken, true))),
            "a slot is missing or taken",
        )?;
        let is_sound = |(table, &pages): (&Vec<u32>, &usize)| {
            table.len() >= span.end().div_ceil(PAGE) && table.iter().all(|&page| (page as usize) < pages)
        };
        require(
            span.pages.len() == plan.pages.len() && span.pages.iter().zip(&plan.pages).all(is_sound),
            "a page table is wrong",
        )?;
        require(
            span.start == 0 || plan.graph.cacheless_windows.is_empty(),
            "a text does not start at its beginning",
        )?;
        row = span.rows.end;
    }
    require(row == tokens, "sequences do not cover their batch")?;
    pooling(batch)?;
    lookups(batch, plan)
}

fn pooling(batch: &Batch) -> Result<()> {
    let is_in_one_span = |(&last, &count): (&u32, &u32)| {
        let holds = |span: &Span| {
            span.rows.contains(&(last as usize))
                && (1..=last as usize + 1 - span.rows.start).contains(&(count as usize))
        };
        batch.spans.iter().any(holds)
    };
    require(
        [0, batch.outputs.len()].contains(&batch.pooled.len())
            && batch.outputs.iter().zip(&batch.pooled).all(is_in_one_span),
        "an output pools rows outside its sequence",
    )
}

fn lookups(batch: &Batch, plan: &Plan) -> Result<()> {
    let tokens = batch.tokens.len();
    require(
        [batch.token_types.len(), batch.rotary.len()].iter().all(|length| [0, tokens].contains(length)),
        "token types or rotary positions do not cover their batch",
    )?;
    let mut end = 0;
    for given in &batch.embeddings {
        require(
            end <= given.rows.start && !given.rows.is_empty() && given.rows.end <= tokens,
            "embeddings overlap, or are not in their batch",
        )?;
        end = given.rows.end;
    }
    require(
        batch.spans.iter().flat_map(|span| &span.adapters).all(|scale| scale.is_finite()),
        "an adapter's scale is no number",
    )?;
    for (gather, _) in plan.graph.gathers() {
        require(
            batch.input(gather.index).iter().all(|&index| (index as usize) < gather.table.rows),
            "a token, a position or a token type is not in its table",
        )?;
        let mut given = batch.embeddings.iter().filter(|_| gather.takes_embeddings);
        require(
            given.all(|given| given.values.len() == given.rows.len() * gather.table.columns),
            "embeddings have the wrong size",
        )?;
    }
    Ok(())
}

/// What a batch has computed so far.
#[derive(Default)]
pub(super) struct Progress {
    batch: Batch,
    next_node: usize,
    is_computed: Vec<bool>,
}

impl Progress {
    /// Adds a subgraph. An op must not read what others left in its buffers, and take it for the numbers of experts.
    pub fn advance(&mut self, batch: &Batch, subgraph: &Subgraph, plan: &Plan) -> Result<()> {
        let graph = &plan.graph;
        if subgraph.continues {
            require(*batch == self.batch, "a step does not go on from the one before")?;
        } else {
            *self = Self { batch: batch.clone(), next_node: 0, is_computed: vec![false; graph.shapes.len()] };
            graph.inputs.iter().for_each(|input| self.is_computed[input.0] = true);
        }
        for &index in &subgraph.nodes {
            require((self.next_node..graph.nodes.len()).contains(&index), "there are no such ops")?;
            let node = &graph.nodes[index];
            require(
                node.op.inputs().iter().all(|input| self.is_computed[input.0]),
                "an op lacks its inputs",
            )?;
            self.is_computed[node.output.0] = true;
            self.next_node = index + 1;
        }
        let is_readable =
            |value: &ValueId| self.is_computed.get(value.0) == Some(&true) && graph.width(*value) > 0;
        require(
            subgraph.read.len() <= graph.outputs.len() + 2 && subgraph.read.iter().all(is_readable),
            "there are no such values",
        )
    }
}

/// They come with the first op only.
pub(super) fn inputs(inputs: &[Vec<f32>], batch: &Batch, subgraph: &Subgraph, plan: &Plan) -> Result<()> {
    let shapes =
        plan.graph.inputs.iter().filter(|_| !subgraph.continues).map(|&value| plan.graph.shape(value));
    require(
        inputs.iter().map(Vec::len).eq(shapes.map(|shape| batch.length(shape))),
        "the activations have the wrong size",
    )
}

pub(super) fn place(Place { store, index }: Place, plan: &Plan) -> Result<()> {
    let count = match store {
        Store::Pages(group) => plan.pages.get(group).copied().unwrap_or(0),
        Store::States => plan.capacity.slots(),
    };
    require((index as usize) < count, "there is no such page or slot")
}
