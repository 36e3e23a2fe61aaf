//! What follows a model's last layer: its logits, its embedding or its scores.

use super::adapters::Target;
use super::name::Name;
use super::net::Net;
use super::task::Kind;
use super::tensors::Tensors;
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::{Matrix, Output, Unary, ValueId};

/// The most tokens that the device ranks for the sampler.
const CANDIDATES: usize = 128;

const HEAD: Name<'_> = Name::new("output", "lm_head");
/// The last layer of a classifier. A folder's name is that in a decoder.
pub(super) const CLASSIFIER: Name<'_> = Name::new("cls.output", "score");

pub(super) fn has_own_head(tensors: &mut Tensors<'_>) -> bool {
    tensors.enter_head();
    tensors.peek(HEAD, ".weight").is_some()
}

impl Net<'_> {
    /// From here on, names are those of the model's own tensors.
    pub fn leave_layers(&mut self) {
        self.graph.layer = self.common.layers;
        self.tensors.enter(None);
    }

    /// The final norm, and the outputs that the model is for.
    pub fn finish_decoder(&mut self, hidden: ValueId) -> Result<()> {
        (0..self.common.drafting_layers)
            .for_each(|extra| self.tensors.skip_layer(self.common.layers + extra));
        self.leave_layers();
        let final_norm = self.tensors.layout.final_norm;
        let weight = final_norm.map(|name| self.norm_weight(name, self.width)).transpose()?;
        if self.task.kind == Kind::Generate {
            let wanted = self.graph.select_outputs(hidden);
            // Dividing the norm's weight divides the logits, at no cost.
            let divided =
                weight.as_ref().map(|all| all.iter().map(|weight| weight / self.logit_divisor).collect());
            let normed = divided.map_or(wanted, |divided| self.norm_with(wanted, divided));
            self.expose_logits(normed)?;
        } else {
            // Unused, but llama.cpp loads some families only with it.
            self.tensors.enter_head();
            self.tensors.find(HEAD, ".weight");
            self.tensors.find(HEAD, ".scale");
        }
        let normed = weight.map_or(hidden, |weight| self.norm_with(hidden, weight));
        let task = self.task;
        self.finish_pooled(normed, |net, pooled| match &task.kind {
            Kind::Judge(answers) => net.judge(pooled, answers),
            _ => net.classify(pooled, CLASSIFIER),
        })
    }

    /// The outputs of a model that never generates. `classifier` makes a reranker's scores from its pooled rows.
    pub fn finish_encoder(
        &mut self,
        hidden: ValueId,
        classifier: impl FnOnce(&mut Self, ValueId) -> Result<ValueId>,
    ) -> Result<()> {
        ensure!(
            !matches!(self.task.kind, Kind::Judge(_)),
            Unsupported,
            "modules.json lists a LogitScore, and this model is an encoder, which has no logits. Remove that file"
        );
        self.leave_layers();
        self.finish_pooled(hidden, classifier)
    }

    fn finish_pooled(
        &mut self,
        hidden: ValueId,
        classifier: impl FnOnce(&mut Self, ValueId) -> Result<ValueId>,
    ) -> Result<()> {
        let mut pooled = self.graph.pool(hidden);
        if self.task.retrieval.reranker.is_some() {
            let scores = classifier(self, pooled)?;
            self.graph.expose(Output::Scores, scores);
            return Ok(());
        }
        self.tensors.enter_modules();
        for dense in &self.task.dense {
            let width = self.tensors.rows(dense.name());
            if dense.promises_bias {
                self.tensors.get(dense.name(), ".bias", &[width])?;
            }
            pooled = self.linear(pooled, dense.name(), width)?;
            if dense.has_tanh {
                pooled = self.graph.unary(pooled, Unary::Tanh);
            }
        }
        self.graph.expose(Output::Embedding, pooled);
        Ok(())
    }

    /// A classifier's last layer, which lies beside the model.
    pub fn classify(&mut self, input: ValueId, name: Name<'_>) -> Result<ValueId> {
        self.tensors.enter_head();
        let labels = self.tensors.rows(name);
        ensure!(
            labels == self.task.labels(),
            Unsupported,
            "the model's classifier has {labels} labels, and a reranker's has {}. Use a model that was trained to rerank",
            self.task.labels()
        );
        self.linear(input, name, labels)
    }

    /// The logits of some tokens alone. GGUF keeps their rows of the head as a classifier.
    fn judge(&mut self, normed: ValueId, answers: &[usize]) -> Result<ValueId> {
        let head = self.head()?;
        ensure!(
            answers.iter().all(|&token| token < head.rows),
            InvalidModel,
            "the model is corrupt: it answers with the tokens {answers:?}, and has only {}. Download it again",
            head.rows
        );
        let row = |&token: &usize| head.tensor().pick_rows(head.rows, token..token + 1);
        let rows = Tensor::stacked(answers.iter().map(row).collect());
        self.tensors.forget(HEAD, ".weight");
        self.tensors.record(CLASSIFIER, ".weight", rows.clone());
        let weight = self.matrix(rows, CLASSIFIER)?;
        let normed = self.scale(normed, 1.0 / self.logit_divisor);
        let logits = self.graph.mat_mul(normed, weight, None);
        Ok(self.capped(logits))
    }

    fn expose_logits(&mut self, normed: ValueId) -> Result<()> {
        let head = self.head()?;
        let target = Target { name: HEAD, rows: head.rows, cuts: &[] };
        let logits = self.graph.mat_mul(normed, head, None);
        let logits = self.adapt(logits, normed, target)?;
        let logits = self.capped(logits);
        let candidates = self.graph.top_k(logits, CANDIDATES.min(self.graph.width(logits)));
        self.graph.expose(Output::Ranked, candidates);
        self.graph.expose(Output::Logits, logits);
        Ok(())
    }

    fn capped(&mut self, logits: ValueId) -> ValueId {
        self.common.soft_cap.map_or(logits, |cap| self.graph.unary(logits, Unary::SoftCap(cap)))
    }

    /// A head that is stored is used, whatever the settings say.
    fn head(&mut self) -> Result<Matrix> {
        if has_own_head(&mut self.tensors) || self.common.is_untied {
            return self.weight(HEAD, self.embedding().rows, self.width);
        }
        Ok(self.embedding().clone())
    }
}
