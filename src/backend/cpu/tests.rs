//! What the op suite does not show: equal bits, even shares, and weights that stay in their file.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pollster::block_on;

use super::stage::CpuStage;
use super::*;
use crate::backend::suite::{Case, data};
use crate::error::{Result, error};
use crate::format::{Storage, Tensor};
use crate::graph::{Activation, Matrix, Op, Route, Scores};
use crate::quant::Format;
use crate::simd::Portable;

const EXPERTS: usize = 8;

fn results(case: &Case, stage: &mut dyn Stage) -> Result<Vec<Vec<Vec<f32>>>> {
    let whole = case.graph.whole();
    case.batches.iter().map(|(batch, inputs)| block_on(stage.run(batch, inputs, &whole))).collect()
}

fn portable(pool: Pool) -> Cpu<Portable> {
    Cpu { simd: Portable, dots: None, bf16: None, pool: Rc::new(pool) }
}

/// Two of the experts for each token, then an ordinary product. Rows are longer than a stretch.
fn routed(format: Format, counts: &[usize], experts: impl FnOnce(Matrix) -> Matrix) -> Case {
    let mut case = Case::with_sequences(format.name(), 1, 320);
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(768);
    let logits = graph.input(EXPERTS);
    let route = graph.route(Route::new(logits, 2, [1.0; EXPERTS].into()));
    let weight = experts(random.matrix(format, EXPERTS * 37, 768));
    let rows = graph.expert_mat_mul(input, route, EXPERTS, weight, None);
    let outputs =
        [graph.expert_combine(rows, route), graph.mat_mul(input, random.matrix(format, 51, 768), None)];
    case.run(&outputs, counts)
}

#[test]
fn neither_threads_nor_an_extension_change_a_bit() {
    let devices: Vec<_> = variants(Some(1)).into_iter().chain(variants(Some(5))).collect();
    for &format in Format::ALL.iter().filter(|format| !format.is_dense()) {
        let case = routed(format, &[1, 3, 6, 150], |matrix| matrix);
        let on = |device: &dyn Device| {
            let mut stage = block_on(device.load(case.plan(case.graph.clone()))).unwrap();
            results(&case, &mut *stage).unwrap()
        };
        // The portable kernels round twice where the others fuse.
        for is_portable in [false, true] {
            let alike = devices.iter().filter(|device| device.name().contains(Portable::NAME) == is_portable);
            let all: Vec<_> = alike.map(|device| (device.name(), on(&**device))).collect();
            for (name, found) in &all {
                assert!(*found == all[0].1, "{format:?} on {name} differs from {}", all[0].0);
            }
        }
    }
}

/// A prompt goes through other kernels than a single token does.
#[test]
fn a_token_has_the_same_bits_in_a_prompt_as_alone() {
    const TOKENS: usize = 70;
    let devices = variants(Some(2));
    for &format in Format::ALL.iter().filter(|format| !format.is_dense()) {
        let mut case = routed(format, &[TOKENS], |matrix| matrix);
        let prompt = case.batches[0].1.clone();
        for token in 0..TOKENS {
            let row = |input: &Vec<f32>| input.chunks(input.len() / TOKENS).nth(token).unwrap().to_vec();
            case.batch(&[1]).1 = prompt.iter().map(row).collect();
        }
        for device in &devices {
            let mut stage = block_on(device.load(case.plan(case.graph.clone()))).unwrap();
            let all = results(&case, &mut *stage).unwrap();
            for (output, together) in all[0].iter().enumerate() {
                let alone: Vec<f32> = all[1..].iter().flat_map(|outputs| &outputs[output]).copied().collect();
                assert!(*together == alone, "{format:?} on {}", device.name());
            }
        }
    }
}

#[test]
fn a_layer_divides_evenly_among_64_threads() {
    // Llama 3.2 1B's, which is harder to divide than a larger one.
    let mut case = Case::with_sequences("a layer", 1, 4096);
    let graph = &mut case.graph;
    let zeros = |rows: usize, columns: usize| {
        data::stored_matrix(Format::Q4_0, columns, vec![0; rows * Format::Q4_0.row_bytes(columns)])
    };
    let input = graph.input(2048);
    let [query, key, value] = [2048, 512, 512].map(|rows| graph.mat_mul(input, zeros(rows, 2048), None));
    let cache = graph.kv_write(key, value, 64, None);
    let attended =
        graph.attention(query, cache, Scores { scale: 1.0, soft_cap: None, sinks: None, sparse: None });
    let mixed = graph.mat_mul(attended, zeros(2048, 2048), None);
    let [gate, up] = [(); 2].map(|()| graph.mat_mul(mixed, zeros(8192, 2048), None));
    let gated = graph.glu(gate, up, Activation::Silu);
    graph.outputs = vec![graph.mat_mul(gated, zeros(2048, 8192), None)];
    case.batch(&[512]);
    case.seek(0, 4095).batch(&[1]);
    case.graph = case.graph.fused();

    let pool = Rc::new(Pool::counting(64));
    for device in variants_on(&pool) {
        let mut stage = block_on(device.load(case.plan(case.graph.clone()))).unwrap();
        results(&case, &mut *stage).unwrap();
        let (alone, shared): (Vec<_>, Vec<_>) =
            pool.jobs.as_ref().unwrap().take().into_iter().partition(|job| job.len() == 1);
        // Rounding one token's row for each product, and writing it to the cache.
        assert_eq!((alone.len(), shared.len()), (5, 15), "on {}", device.name());
        for sizes in shared {
            let mut loads = [0; 64];
            sizes.iter().for_each(|size| *loads.iter_mut().min().unwrap() += size);
            let busy = 100 * sizes.iter().sum::<usize>() / (64 * loads.iter().max().unwrap());
            assert!(busy >= 85, "{} pieces keep threads {busy}% busy on {}", sizes.len(), device.name());
        }
    }
}

/// Counts what is read, and can change as a file does.
#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    read: AtomicU64,
    has_changed: AtomicBool,
}

impl Storage for File {
    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        self.read.fetch_add(range.end - range.start, Relaxed);
        if self.has_changed.load(Relaxed) {
            Err(error!(Io, "it has changed"))
        } else {
            self.bytes.read(range)
        }
    }
}

#[test]
fn weights_in_their_file_give_the_same_bits_until_it_changes() {
    let mut file = Arc::<File>::default();
    let mut case = routed(Format::Q4_K, &[40, 1], |matrix| {
        file = Arc::new(File { bytes: matrix.read(0..matrix.rows).unwrap().into(), ..File::default() });
        Matrix::new(Tensor { storage: file.clone(), ..matrix.tensor().clone() }, matrix.format)
    });
    let [mut in_memory, mut in_file] = [true, false].map(|stays| {
        let resident = vec![stays; case.graph.nodes.len()];
        block_on(CpuStage::load(portable(Pool::new(2)), case.plan(case.graph.clone()), &resident)).unwrap()
    });
    assert_eq!(results(&case, &mut in_file).unwrap(), results(&case, &mut in_memory).unwrap());

    case.batches.remove(0);
    file.read.store(0, Relaxed);
    results(&case, &mut in_file).unwrap();
    assert_eq!(file.read.load(Relaxed), file.size() / EXPERTS as u64 * 2, "a token reads its own experts");

    file.has_changed.store(true, Relaxed);
    assert!(results(&case, &mut in_file).unwrap_err().to_string().contains("has changed"));
}

#[test]
fn experts_leave_memory_first() {
    let mut case = routed(Format::Q4_K, &[1], |matrix| matrix);
    let (route, input) = (case.graph.nodes[0].output, case.graph.inputs[0]);
    for _ in 0..3 {
        case.graph.expert_mat_mul(
            input,
            route,
            EXPERTS,
            case.random.matrix(Format::Q4_K, EXPERTS * 37, 768),
            None,
        );
    }
    let plan = case.plan(case.graph.clone());
    let needed = plan.memory();
    let experts = plan.graph.multiplied().next().unwrap().size();
    // The second product is the one without experts.
    let staying = |weights: u64| {
        let resident = residence::choose(&plan, needed, needed.scratch + weights)?;
        let products =
            plan.graph.nodes.iter().zip(resident).filter(|(node, _)| matches!(node.op, Op::MatMul(_)));
        Some(String::from_iter(products.map(|(_, stays)| if stays { 'y' } else { 'n' })))
    };
    assert_eq!(staying(needed.weights).unwrap(), "yyyyy");
    assert_eq!(staying(needed.weights - 1).unwrap(), "yyynn");
    // Beside the one that is being read, there is room for either the first or the second.
    assert_eq!(staying(experts + experts / 3 * 4 + 8).unwrap(), "nynnn");
    assert_eq!(staying(experts).unwrap(), "nnnnn");
    assert_eq!(staying(experts - 1), None);
}
