use std::ops::Range;

use super::*;
use crate::format::Tensor;
use crate::format::extent::Extent;
use crate::random;

const ROW: usize = 324;
const MATRIX: usize = 200 * ROW;

/// Whether four matrices, one after the other, can be read when they are zero in `run` and wherever `is_pruned`.
fn passes(run: Range<usize>, is_pruned: impl Fn(usize) -> bool) -> bool {
    let byte = |index| u8::from(!run.contains(&index) && !is_pruned(index));
    let extent = |index: usize| Extent {
        name: format!("blk.{index}.ffn_up.weight"),
        bytes: (index * MATRIX) as u64..((index + 1) * MATRIX) as u64,
        row_bytes: ROW as u64,
    };
    let file = Arc::new((0..4 * MATRIX).map(byte).collect::<Vec<_>>());
    let file = crate::format::holes::watch(file, (0..4).map(extent).collect());
    (0..file.size()).step_by(50 * ROW).all(|start| file.read(start..start + 50 * ROW as u64).is_ok())
}

#[test]
fn whole_rows_and_matrices_of_zeros_pass() {
    let runs =
        [ROW..90 * ROW, 20 * ROW..MATRIX, MATRIX..2 * MATRIX, MATRIX..3 * MATRIX, 9 * ROW - 5..70 * ROW + 5];
    for run in runs {
        assert!(passes(run.clone(), |_| false), "{run:?}");
    }
}

#[test]
fn rows_of_zeros_pass_in_a_pruned_matrix() {
    assert!(passes(20 * ROW..90 * ROW, |index| index % ROW >= 200));
    for seed in 0..20 {
        assert!(passes(20 * ROW..90 * ROW, |index| !random::draw(seed, index as u64 / 4).is_multiple_of(5)));
    }
}

#[test]
fn a_run_that_knows_nothing_of_rows_is_a_hole() {
    let runs =
        [8192..12288, 20 * ROW + 100..90 * ROW, 20 * ROW..90 * ROW + 100, 150 * ROW..MATRIX + 50 * ROW];
    for run in runs {
        assert!(!passes(run.clone(), |_| false), "{run:?}");
    }
}

#[test]
fn probing_finds_a_hole_in_a_table() {
    let probe = |run: Range<usize>| {
        let mut bytes = vec![1; 4 << 20];
        bytes[run].fill(0);
        let storage = Arc::new(bytes);
        let table =
            Tensor { name: "t".into(), format: Format::F32, shape: vec![4096, 256], storage, offset: 0 };
        let storage = crate::format::holes::watch(table.storage.clone(), vec![Extent::of(&table)]);
        Tensor { storage, ..table }.probe()
    };
    assert!(probe(1 << 20..3 << 20).is_ok() && probe(1_500_000..2_600_000).is_err());
}
