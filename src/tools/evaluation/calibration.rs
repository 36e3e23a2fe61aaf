//! Collects an importance matrix. The production plan runs a few ops at a time, and the input of each product is read
//! back, so every back end can do it with the kernels that it has.

use std::collections::BTreeMap;
use std::path::Path;

use super::Corpus;
use crate::engine::scheduler::Sharing;
use crate::engine::stages::Part;
use crate::engine::{EngineOptions, Model};
use crate::error::{Result, ensure};
use crate::format::Unfinished;
use crate::format::imatrix::{Entry, Imatrix};
use crate::graph::{Batch, Graph, MatMul, Matrix, Norm, Op, Output, Rows, Subgraph, ValueId};
use crate::progress::{Progress, report};

/// How to collect an importance matrix: for each matrix of a model, how large each of its inputs is over a text.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Calibration {
    /// What the file calls the text.
    pub dataset: String,
    /// Includes the output head, which llama.cpp leaves out by default.
    pub output_head: bool,
}

impl Calibration {
    /// Runs `model`, which is a GGUF file's or from [`Model::open_as_gguf`], over `corpus`, and writes llama.cpp's
    /// GGUF layout to `output`. Gives each matrix's name, and how many tokens each of its experts saw.
    pub async fn collect(
        &self,
        model: &Model,
        options: &EngineOptions,
        corpus: &Corpus,
        output: impl AsRef<Path>,
        progress: Progress<'_>,
    ) -> Result<Vec<(String, Vec<u64>)>> {
        let network = model.network();
        let output = output.as_ref();
        ensure!(
            model.adapters().is_empty(),
            InvalidRequest,
            "an importance matrix is for a model's own weights. Merge the adapter first, or leave it out"
        );
        ensure!(
            network.graph.multiplied().any(|matrix| matrix.name().starts_with("blk.")),
            InvalidRequest,
            "an importance matrix uses GGUF's names, and this model has a folder's. Open it with `Model::open_as_gguf`"
        );
        ensure!(
            !output.is_file()
                || output.metadata().is_ok_and(|file| file.len() == 0)
                || Imatrix::open(output).is_ok(),
            InvalidRequest,
            "{} exists and is no importance matrix, so it is not replaced. Choose another name, or remove it",
            output.display()
        );
        // So that a wrong path shows before the work, and not after it.
        Unfinished::create(output, 1 << 20)?;

        let mut runner = corpus.load(model, options).await?;
        let head =
            runner.stages.parts.last().filter(|_| self.output_head).and_then(|part| head_of(&part.graph));
        let mut collector = Collector { entries: BTreeMap::new(), head: head.as_ref() };
        let mut done = 0;
        for index in 0..corpus.chunks() {
            runner.scheduler.remove(|()| true);
            runner.scheduler.add(
                model.schedulable(corpus.chunk(index, model).into()),
                corpus.chunk_tokens - 1,
                Sharing::default(),
                (),
            );
            while done < (index + 1) * corpus.chunk_tokens {
                report(progress, done as u64, corpus.tokens.len() as u64)?;
                let step = runner.scheduler.schedule(usize::MAX);
                let mut boundary = vec![];
                runner.transfer().await?;
                for part in &mut runner.stages.parts {
                    boundary = collector.run(part, &step.batch, &boundary).await?;
                }
                runner.commit(&step).await?;
                done += step.batch.tokens.len();
            }
        }
        report(progress, done as u64, done as u64)?;
        let counts =
            collector.entries.iter().map(|(name, entry)| (name.clone(), entry.counts.clone())).collect();
        Imatrix::checkpoint(collector.entries, &self.dataset, corpus.chunks(), corpus.chunk_tokens)?
            .save_gguf(output)?;
        Ok(counts)
    }
}

/// The product that gives the logits, with the final norm fused into it.
fn head_of(graph: &Graph) -> Option<MatMul> {
    graph.output(Output::Logits)?;
    graph.nodes.iter().find_map(|node| match &node.op {
        Op::MatMul(product) if graph.shape(node.output).rows == Rows::Outputs => Some(product.clone()),
        _ => None,
    })
}

struct Collector<'a> {
    entries: BTreeMap<String, Entry>,
    /// Its input is the last layer's output for every token, not just for those whose logits are wanted.
    head: Option<&'a MatMul>,
}

/// A product whose input is to be added up.
struct Observed<'a> {
    input: ValueId,
    weights: &'a [Matrix],
    norm: Option<&'a Norm>,
    /// The route, the number of experts, and how many each token chose.
    experts: Option<(ValueId, usize, usize)>,
}

impl Collector<'_> {
    /// Gives the stage's outputs.
    async fn run(&mut self, part: &mut Part, batch: &Batch, inputs: &[Vec<f32>]) -> Result<Vec<Vec<f32>>> {
        let graph = &part.graph;
        let mut next = 0;
        let mut outputs = vec![];
        for (index, node) in graph.nodes.iter().enumerate() {
            let observed = match (&node.op, self.head) {
                (Op::MatMul(product), _) if graph.shape(node.output).rows != Rows::Outputs => {
                    let choices = graph.shape(node.output).rows.per_token();
                    let experts = product.experts.map(|experts| (experts.route, experts.count, choices));
                    Some(Observed {
                        input: product.input,
                        weights: &product.weights,
                        norm: product.norm.as_ref(),
                        experts,
                    })
                }
                (&Op::SelectOutputs { input }, Some(head)) => {
                    Some(Observed { input, weights: &head.weights, norm: head.norm.as_ref(), experts: None })
                }
                _ => None,
            };
            let is_last = index + 1 == graph.nodes.len();
            let mut read: Vec<_> = observed.iter().flat_map(Observed::values).collect();
            let own = read.len();
            read.extend(graph.outputs.iter().filter(|_| is_last));
            if read.is_empty() {
                continue;
            }
            let mut values = part.stage.run(batch, inputs, &Subgraph::traced(next..index + 1, read)).await?;
            outputs = values.split_off(own);
            next = index + 1;
            observed.map(|observed| self.add(&observed, &values)).transpose()?;
        }
        Ok(outputs)
    }

    fn add(&mut self, observed: &Observed<'_>, values: &[Vec<f32>]) -> Result<()> {
        let columns = observed.weights[0].columns;
        let mut squares: Vec<f32> = values[0].iter().map(|value| value * value).collect();
        if let Some(norm) = observed.norm {
            for row in squares.chunks_mut(columns) {
                let inverse = (row.iter().sum::<f32>() / columns as f32 + norm.epsilon).recip();
                row.iter_mut()
                    .zip(&*norm.weight)
                    .for_each(|(square, weight)| *square *= inverse * weight * weight);
            }
        }
        let rows = squares.len() / columns;
        let (count, experts): (_, Vec<usize>) = match observed.experts {
            Some((_, count, choices)) => (
                count,
                values[1]
                    .chunks(2 * choices)
                    .flat_map(|route| &route[..choices])
                    .map(|&expert| expert as usize)
                    .collect(),
            ),
            None => (1, vec![0; rows]),
        };
        ensure!(
            squares.iter().sum::<f32>().is_finite() && experts.iter().all(|&expert| expert < count),
            NotFinite,
            "the model computed NaN or infinity before {}. `sconce verify` names the op at fault",
            observed.weights[0].name()
        );
        // Added up by itself first, or a long text's last tokens would be lost to rounding.
        let mut step = Entry { sums: vec![0.0; count * columns], counts: vec![0; count] };
        for (choice, &expert) in experts.iter().enumerate() {
            // The input has a row for each token, or one for each choice.
            let row = &squares[choice / (experts.len() / rows) * columns..][..columns];
            step.sums[expert * columns..].iter_mut().zip(row).for_each(|(sum, square)| *sum += square);
            step.counts[expert] += 1;
        }
        let mut names: Vec<_> = observed.weights.iter().map(Matrix::name).collect();
        names.sort_unstable();
        // Parts of one joined matrix share its name.
        names.dedup();
        for name in names {
            let entry = self.entries.entry(name.into());
            entry.and_modify(|entry| entry.add(&step)).or_insert_with(|| step.clone());
        }
        Ok(())
    }
}

impl Observed<'_> {
    fn values(&self) -> impl Iterator<Item = ValueId> {
        [self.input].into_iter().chain(self.experts.map(|(route, ..)| route))
    }
}
