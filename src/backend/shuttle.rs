//! Runs a GPU's plan whose [hosted](crate::graph::Hosted) experts are on the CPU.
//!
//! The activations stay on the GPU. In a short step, only a block's inputs go to the CPU, and its sum comes back. In a
//! long one the weights travel instead.

use std::time::Duration;

use super::{Counters, Pending, Stage, Ticket, Timing};
use crate::Result;
use crate::graph::{Batch, Hosted, Place, Plan, Subgraph, ValueId};

type Values = Vec<Vec<f32>>;

/// What a shuttle needs to know of the GPU's plan.
pub(crate) struct Stops {
    pub hosted: Hosted,
    /// For each of the CPU's nodes, the GPU's.
    nodes: Vec<usize>,
    /// Those of them that have weights.
    products: Vec<usize>,
}

impl Stops {
    pub fn of(plan: &Plan) -> Self {
        Self {
            hosted: plan.hosted.clone(),
            nodes: plan.hosted.nodes().collect(),
            products: plan.hosted_products().map(|(node, _)| node).collect(),
        }
    }

    fn on_cpu(&self, node: usize) -> usize {
        self.nodes.binary_search(&node).expect("it is hosted")
    }
}

pub(crate) struct Shuttle {
    gpu: Box<dyn Stage>,
    /// Of [`Plan::for_host`].
    cpu: Box<dyn Stage>,
    stops: Stops,
    /// It waits for the GPU at every block, which only [`Stage::finish`] can do.
    submitted: Option<(Batch, Values, Subgraph)>,
    /// A block's output that the GPU has yet to get.
    returning: Option<(ValueId, Vec<f32>)>,
}

impl Shuttle {
    pub fn new(gpu: Box<dyn Stage>, cpu: Box<dyn Stage>, stops: Stops) -> Self {
        Self { gpu, cpu, stops, submitted: None, returning: None }
    }

    /// Runs everything on the GPU, which gets each hosted product's weights just before it.
    async fn stream(&mut self, batch: &Batch, inputs: &[Vec<f32>], whole: Subgraph) -> Result<Values> {
        let Subgraph { nodes, read, continues } = whole;
        let mut piece = Subgraph { nodes: vec![], read: vec![], continues };
        for node in nodes {
            if self.stops.products.contains(&node) {
                self.gpu.run(batch, inputs, &piece).await?;
                self.gpu.refill(node).await?;
                piece = Subgraph { continues: true, ..Subgraph::default() };
            }
            piece.nodes.push(node);
        }
        self.gpu.run(batch, inputs, &Subgraph { read, ..piece }).await
    }

    /// Runs each block on the CPU. A traced subgraph may start or end inside one, and then reads what its last node had.
    async fn take_turns(&mut self, batch: &Batch, inputs: &[Vec<f32>], whole: Subgraph) -> Result<Values> {
        let Subgraph { nodes, read, mut continues } = whole;
        let mut rest = &nodes[..];
        loop {
            let blocks = &self.stops.hosted.blocks;
            let block_at = |node: &usize| blocks.iter().position(|block| block.nodes.contains(node));
            let before = take_while(&mut rest, |node| block_at(node).is_none()).to_vec();
            let Some(index) = rest.first().and_then(block_at) else {
                return self.on_gpu(batch, inputs, Subgraph { nodes: before, read, continues }).await;
            };
            let block = blocks[index].clone();
            let own = take_while(&mut rest, |node| block.nodes.contains(node));
            let [starts, ends] = [block.nodes.start, block.nodes.end - 1].map(|node| own.contains(&node));

            let mut given = vec![vec![]; blocks[..index].iter().map(|earlier| earlier.inputs.len()).sum()];
            if starts {
                let piece = Subgraph { nodes: before, read: block.inputs, continues };
                given.extend(self.on_gpu(batch, inputs, piece).await?);
                continues = true;
            }
            let nodes = own.iter().map(|&node| self.stops.on_cpu(node)).collect();
            let mut piece = Subgraph { nodes, read: vec![], continues: !starts };
            piece.read.extend(read.iter().filter(|_| rest.is_empty()).chain(ends.then_some(&block.output)));
            let mut values = self.cpu.run(batch, &given, &piece).await?;
            if ends {
                self.returning = values.pop().map(|rows| (block.output, rows));
            }
            if rest.is_empty() {
                return Ok(values);
            }
        }
    }

    async fn on_gpu(&mut self, batch: &Batch, inputs: &[Vec<f32>], piece: Subgraph) -> Result<Values> {
        let ticket = match self.returning.take().filter(|_| piece.continues) {
            Some((value, rows)) => self.gpu.resume(batch, value, &rows, &piece)?,
            None => self.gpu.submit(batch, inputs, &piece)?,
        };
        self.gpu.finish(ticket).await
    }
}

fn take_while<'a>(nodes: &mut &'a [usize], is_taken: impl Fn(&usize) -> bool) -> &'a [usize] {
    let taken;
    (taken, *nodes) = nodes.split_at(nodes.iter().take_while(|node| is_taken(node)).count());
    taken
}

impl Stage for Shuttle {
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket> {
        self.submitted = Some((batch.clone(), inputs.to_vec(), subgraph.clone()));
        Ok(Ticket::default())
    }

    fn finish(&mut self, _: Ticket) -> Pending<'_, Values> {
        Box::pin(async {
            let (batch, inputs, subgraph) = self.submitted.take().expect("a ticket stands for a batch");
            match self.stops.hosted.streams(&batch) {
                true => self.stream(&batch, &inputs, subgraph).await,
                false => self.take_turns(&batch, &inputs, subgraph).await,
            }
        })
    }

    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>> {
        self.gpu.save(place)
    }

    fn restore<'a>(&'a mut self, place: Place, saved: &'a [u8]) -> Pending<'a, ()> {
        self.gpu.restore(place, saved)
    }

    fn resize(&mut self, pool_pages: usize) -> Pending<'_, ()> {
        self.gpu.resize(pool_pages)
    }

    fn start_timing(&mut self) -> Result<()> {
        self.gpu.start_timing()?;
        self.cpu.start_timing()
    }

    fn timings(&mut self) -> Pending<'_, Vec<Timing>> {
        Box::pin(async {
            let mut timings = self.gpu.timings().await?;
            // The two have clocks of their own. The CPU's starts where the GPU first stops.
            let before = timings.iter().take_while(|timing| timing.node < self.stops.nodes[0]);
            let origin = before.last().map_or(Duration::ZERO, |timing| timing.start + timing.duration);
            for timing in self.cpu.timings().await? {
                timings.push(Timing {
                    node: self.stops.nodes[timing.node],
                    start: origin + timing.start,
                    ..timing
                });
            }
            timings.sort_by_key(|timing| timing.node);
            Ok(timings)
        })
    }

    fn counters(&self) -> Counters {
        self.gpu.counters() + self.cpu.counters()
    }

    fn kernels(&self, batch: &Batch, node: usize) -> Vec<String> {
        match self.stops.hosted.runs_on_host(node, batch) {
            true => self.cpu.kernels(batch, self.stops.on_cpu(node)),
            false => self.gpu.kernels(batch, node),
        }
    }
}
