//! Adding ops to a graph. Shapes were checked against the files, so a mismatch here is a bug.

use super::{
    Activation, Attention, Cache, CacheId, CausalConv, ChooseKeys, DeltaShape, Experts, GatedDelta, Gather,
    Given, Graph, Heads, Input, Join, KvSource, MatMul, Matrix, Ngrams, Node, Norm, Op, Part, Rotation,
    RotationId, Route, Rows, ScanShape, Scores, Shape, Sparse, StateId, StateSpace, Unary, ValueId, Vector,
};

impl Graph {
    pub(super) fn new_value(&mut self, rows: Rows, width: usize) -> ValueId {
        self.shapes.push(Shape { rows, width });
        ValueId(self.shapes.len() - 1)
    }

    fn push(&mut self, op: Op, rows: Rows, width: usize) -> ValueId {
        let output = self.new_value(rows, width);
        self.nodes.push(Node { op, output, layer: self.layer });
        output
    }

    /// Adds an op whose inputs and output all have one shape.
    fn push_same_shape(&mut self, op: Op) -> ValueId {
        let inputs = op.inputs();
        let shape = self.shape(inputs[0]);
        assert!(inputs.iter().all(|&input| self.shape(input) == shape));
        self.push(op, shape.rows, shape.width)
    }

    fn heads(&self, input: ValueId, size: usize) -> Heads {
        assert!(self.width(input).is_multiple_of(size));
        Heads { input, count: self.width(input) / size, size, start: 0, norm: None, rotation: None }
    }

    pub fn input(&mut self, width: usize) -> ValueId {
        let value = self.new_value(Rows::Tokens, width);
        self.inputs.push(value);
        value
    }

    /// The lookup of token ids whose rows a batch's embeddings replace. Those are not scaled.
    pub fn embed(&mut self, table: Matrix, scale: f32) -> ValueId {
        assert!(self.gathers().all(|(gather, _)| !gather.takes_embeddings));
        self.push_gather(Gather { table, index: Input::Token, scale, takes_embeddings: true, ngrams: None })
    }

    /// Any other lookup.
    pub fn gather(&mut self, table: Matrix, index: Input, scale: f32) -> ValueId {
        self.push_gather(Gather { table, index, scale, takes_embeddings: false, ngrams: None })
    }

    pub fn gather_ngrams(&mut self, table: Matrix, ngrams: Ngrams, scale: f32) -> ValueId {
        assert!(ngrams.heads.iter().all(|head| !head.is_empty() && head.end <= table.rows));
        self.push_gather(Gather {
            table,
            index: Input::Token,
            scale,
            takes_embeddings: false,
            ngrams: Some(ngrams),
        })
    }

    fn push_gather(&mut self, mut gather: Gather) -> ValueId {
        gather.scale *= gather.table.scale_of(0);
        let width = gather.width();
        self.push(Op::Gather(gather), Rows::Tokens, width)
    }

    /// Ops that ask for the same share one value.
    pub fn given(&mut self, given: Given, shape: Shape) -> ValueId {
        let known = self.givens().find(|&(other, value)| *other == given && self.shape(value) == shape);
        known.map(|(_, value)| value).unwrap_or_else(|| self.push(Op::Given(given), shape.rows, shape.width))
    }

    pub fn pool(&mut self, input: ValueId) -> ValueId {
        assert_eq!(self.shape(input).rows, Rows::Tokens);
        self.push(Op::Pool { input }, Rows::Outputs, self.width(input))
    }

    pub fn select_outputs(&mut self, input: ValueId) -> ValueId {
        self.push(Op::SelectOutputs { input }, Rows::Outputs, self.width(input))
    }

    pub fn mat_mul(&mut self, input: ValueId, weight: Matrix, bias: Option<Vector>) -> ValueId {
        self.product(input, weight, bias, None, self.shape(input).rows)
    }

    /// `weight` and `bias` hold the rows of `count` experts, one expert after the other.
    pub fn expert_mat_mul(
        &mut self,
        input: ValueId,
        route: ValueId,
        count: usize,
        weight: Matrix,
        bias: Option<Vector>,
    ) -> ValueId {
        assert!(weight.rows.is_multiple_of(count));
        self.product(
            input,
            weight,
            bias,
            Some(Experts { route, count }),
            Rows::Choices(self.width(route) / 2),
        )
    }

    /// The product of each of `heads` runs of a part with its own rows of `weight`. The result has a row for each.
    pub fn head_mat_mul(&mut self, part: Part, heads: usize, weight: Matrix) -> ValueId {
        assert!(weight.rows.is_multiple_of(heads));
        let route = self.given(Given::EveryExpert, Shape { rows: Rows::Tokens, width: 2 * heads });
        let input = self.push_join(Join { parts: vec![part], rounds: heads }, Rows::Heads(heads));
        self.product(input, weight, None, Some(Experts { route, count: heads }), Rows::Heads(heads))
    }

    fn product(
        &mut self,
        input: ValueId,
        weight: Matrix,
        bias: Option<Vector>,
        experts: Option<Experts>,
        rows: Rows,
    ) -> ValueId {
        assert!(
            self.width(input) == weight.columns && bias.as_ref().is_none_or(|bias| bias.len() == weight.rows)
        );
        let product = MatMul {
            input,
            weights: vec![weight],
            bias,
            experts,
            norm: None,
            glu: None,
            activation: None,
            residual: None,
        };
        let width = product.stacked_rows();
        self.push(Op::MatMul(product), rows, width)
    }

    pub fn route(&mut self, route: Route) -> ValueId {
        assert!(route.choices <= self.width(route.logits) && route.scales.len() == self.width(route.logits));
        let width = 2 * route.choices;
        self.push(Op::Route(route), Rows::Tokens, width)
    }

    pub fn expert_combine(&mut self, input: ValueId, route: ValueId) -> ValueId {
        self.push(Op::ExpertCombine { input, route }, Rows::Tokens, self.width(input))
    }

    pub fn causal_conv(
        &mut self,
        input: ValueId,
        weights: Vector,
        bias: Option<Vector>,
        is_activated: bool,
    ) -> ValueId {
        let width = self.width(input);
        assert!(weights.len().is_multiple_of(width) && bias.as_ref().is_none_or(|bias| bias.len() == width));
        let state = self.new_state(weights.len() - width);
        self.push_same_shape(Op::CausalConv(CausalConv { input, weights, bias, is_activated, state }))
    }

    /// `constants` are the rates, the time's bias and the skips. See [`StateSpace`].
    pub fn state_space(
        &mut self,
        input: ValueId,
        time: ValueId,
        constants: [Vector; 3],
        shape: ScanShape,
    ) -> ValueId {
        assert!(shape.heads.is_multiple_of(shape.groups) && self.width(input) == shape.input_width());
        assert!(self.width(time) == shape.heads && constants.iter().all(|own| own.len() == shape.heads));
        let [rates, time_bias, skips] = constants;
        let width = shape.heads * shape.head_size;
        let state = self.new_state(width * shape.state_size);
        self.push(
            Op::StateSpace(StateSpace { input, time, rates, time_bias, skips, shape, state }),
            Rows::Tokens,
            width,
        )
    }

    /// `gates` is the decay and the strength; `constants` the rates and the decay's bias. See [`GatedDelta`].
    pub fn gated_delta(
        &mut self,
        input: ValueId,
        gates: [ValueId; 2],
        constants: [Vector; 2],
        shape: DeltaShape,
    ) -> ValueId {
        let [decay, strength] = gates;
        let [rates, decay_bias] = constants;
        let width = shape.value_heads * shape.value_size;
        assert!(shape.value_heads.is_multiple_of(shape.key_heads));
        assert_eq!(self.width(input), 2 * shape.key_heads * shape.key_size + width);
        assert_eq!(
            [self.width(decay), self.width(strength), rates.len(), decay_bias.len()],
            [shape.value_heads; 4]
        );
        let state = self.new_state(width * shape.key_size);
        self.push(
            Op::GatedDelta(GatedDelta { input, decay, strength, rates, decay_bias, shape, state }),
            Rows::Tokens,
            width,
        )
    }

    fn new_state(&mut self, floats: usize) -> StateId {
        self.states.push(floats);
        StateId(self.states.len() - 1)
    }

    pub fn unary(&mut self, input: ValueId, function: Unary) -> ValueId {
        self.push_same_shape(Op::Unary { input, function })
    }

    pub fn slice(&mut self, input: ValueId, start: usize, width: usize) -> ValueId {
        assert!(start + width <= self.width(input));
        self.push(Op::Slice { input, start }, self.shape(input).rows, width)
    }

    /// Each of a value's rows in turn.
    pub fn whole_rows(&self, input: ValueId) -> Part {
        Part { input, start: 0, length: self.width(input), step: self.width(input) }
    }

    /// The result has a row for each token.
    pub fn join(&mut self, parts: &[Part], rounds: usize) -> ValueId {
        self.push_join(Join { parts: parts.into(), rounds }, Rows::Tokens)
    }

    fn push_join(&mut self, join: Join, rows: Rows) -> ValueId {
        for part in &join.parts {
            let Shape { rows, width } = self.shape(part.input);
            let end = part.start + (join.rounds - 1) * part.step + part.length;
            assert!(rows != Rows::Outputs && end <= rows.per_token() * width);
        }
        let length = join.rounds * join.parts.iter().map(|part| part.length).sum::<usize>();
        self.push(Op::Join(join), rows, length / rows.per_token())
    }

    /// See [`Op::Sum`].
    pub fn sum(&mut self, input: ValueId, width: usize, of_runs: bool, factor: f32) -> ValueId {
        assert!(self.width(input).is_multiple_of(width));
        self.push(Op::Sum { input, of_runs, factor }, self.shape(input).rows, width)
    }

    pub fn rms_norm(&mut self, input: ValueId, norm: Norm) -> ValueId {
        let run = norm.weight.len();
        self.grouped_rms_norm(input, norm, run)
    }

    /// Normalizes each `run` by itself, though the weight covers several.
    pub fn grouped_rms_norm(&mut self, input: ValueId, norm: Norm, run: usize) -> ValueId {
        assert!(self.width(input).is_multiple_of(norm.weight.len()) && norm.weight.len().is_multiple_of(run));
        let run = (run < norm.weight.len()).then_some(run);
        self.push_same_shape(Op::RmsNorm { input, norm, run, residual: None })
    }

    pub fn layer_norm(&mut self, input: ValueId, norm: Norm, bias: Option<Vector>) -> ValueId {
        let width = self.width(input);
        assert!(norm.weight.len() == width && bias.as_ref().is_none_or(|bias| bias.len() == width));
        self.push_same_shape(Op::LayerNorm { input, norm, bias })
    }

    pub fn add(&mut self, left: ValueId, right: ValueId) -> ValueId {
        self.push_same_shape(Op::Add { left, right })
    }

    pub fn glu(&mut self, gate: ValueId, up: ValueId, activation: Activation) -> ValueId {
        let shape = self.shape(up);
        assert!(self.shape(gate).rows == shape.rows && shape.width.is_multiple_of(self.width(gate)));
        self.push(Op::Glu { gate, up, activation }, shape.rows, shape.width)
    }

    pub fn rope(&mut self, input: ValueId, head_size: usize, rotation: &Rotation) -> ValueId {
        assert!(2 * rotation.frequencies.len() <= head_size);
        let rotation = Some(RotationId(intern(&mut self.rotations, rotation)));
        self.push_same_shape(Op::Rope(Heads { rotation, ..self.heads(input, head_size) }))
    }

    /// Values have as many heads as keys, of whatever size their width gives.
    fn key_and_value(&self, key: ValueId, value: ValueId, key_size: usize) -> (Heads, Heads) {
        let key = self.heads(key, key_size);
        let value = self.heads(value, self.width(value) / key.count);
        assert_eq!(key.count, value.count);
        (key, value)
    }

    /// Makes a cache and writes the batch's keys and values to it.
    pub fn kv_write(
        &mut self,
        key: ValueId,
        value: ValueId,
        head_size: usize,
        window: Option<usize>,
    ) -> CacheId {
        let (key, value) = self.key_and_value(key, value, head_size);
        let sizes = [key.size, value.size];
        self.push_kv_write([key, value], sizes, false, window)
    }

    /// The same for one head, whose value is the last `value_size` columns of its key.
    pub fn key_write(&mut self, key: ValueId, value_size: usize) -> CacheId {
        let size = self.width(key);
        if value_size > 0 && !(size - value_size).is_multiple_of(4) {
            let value = self.slice(key, size - value_size, value_size);
            return self.kv_write(key, value, size, None);
        }
        let key = self.heads(key, size);
        self.push_kv_write([key.clone(), key], [size, value_size], true, None)
    }

    fn push_kv_write(
        &mut self,
        [key, value]: [Heads; 2],
        sizes: [usize; 2],
        values_in_keys: bool,
        window: Option<usize>,
    ) -> CacheId {
        let cache = CacheId(self.caches.len());
        let group = intern(&mut self.windows, &window);
        self.caches.push(Cache { heads: key.count, sizes, group, types: Default::default(), values_in_keys });
        self.push(Op::KvWrite { key, value, cache }, Rows::Tokens, 0);
        cache
    }

    /// Chooses `count` blocks. See [`ChooseKeys`].
    pub fn choose_keys(&mut self, query: ValueId, key: ValueId, block: usize, count: usize) -> Sparse {
        let cache = self.key_write(key, 0);
        let query = self.heads(query, self.width(key));
        Sparse {
            chosen: self.push(Op::ChooseKeys(ChooseKeys { query, cache, block }), Rows::Tokens, count),
            block,
        }
    }

    pub fn attention(&mut self, query: ValueId, cache: CacheId, scores: Scores) -> ValueId {
        let query = self.heads(query, self.cache(cache).sizes[0]);
        self.push_attention(Attention { query, source: KvSource::Cache(cache), scores })
    }

    /// Attention among the rows of each span, which keeps nothing for later batches.
    pub fn cacheless_attention(
        &mut self,
        [query, key, value]: [ValueId; 3],
        head_size: usize,
        window: Option<usize>,
        scores: Scores,
    ) -> ValueId {
        assert!(scores.sparse.is_none());
        intern(&mut self.cacheless_windows, &window);
        let (key, value) = self.key_and_value(key, value, head_size);
        let source = KvSource::Batch { key, value, window };
        self.push_attention(Attention { query: self.heads(query, head_size), source, scores })
    }

    fn push_attention(&mut self, op: Attention) -> ValueId {
        let cache = self.attended(&op);
        assert!(op.query.count.is_multiple_of(cache.heads));
        let width = op.query.count * cache.sizes[1];
        self.push(Op::Attention(op), Rows::Tokens, width)
    }

    pub fn top_k(&mut self, input: ValueId, k: usize) -> ValueId {
        assert!(k <= self.width(input));
        self.push(Op::TopK { input, k }, self.shape(input).rows, 1 + 2 * k)
    }
}

fn intern<T: PartialEq + Clone>(known: &mut Vec<T>, item: &T) -> usize {
    known.iter().position(|other| other == item).unwrap_or_else(|| {
        known.push(item.clone());
        known.len() - 1
    })
}
