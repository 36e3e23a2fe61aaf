use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::*;
use crate::graph::Matrix;

/// Codes, and what the OCP's specification of FP8 says they are.
const CODES: [(u8, f32); 5] = [(0x38, 1.0), (0xc0, -2.0), (0x7e, 448.0), (0x01, 1.0 / 512.0), (0xbc, -1.5)];
const BLOCKS: &str = r#"{"quant_method":"fp8","weight_block_size":[128,128]}"#;

fn compressed(weights: &str, more: &str) -> String {
    format!(
        r#"{{"quant_method":"compressed-tensors","format":"float-quantized"{more},
            "config_groups":{{"group_0":{{"weights":{{"num_bits":8,{weights}}}}}}}}}"#
    )
}

/// A folder with the tensor `w`, whose first code is `first`, and with scales that count up from 1.
fn folder(settings: &str, shape: &[usize], first: u8, scales: &[(&str, &[usize])]) -> Model {
    let mut codes: Vec<_> = (0..shape.iter().product()).map(|index: usize| CODES[index % 5].0).collect();
    codes[0] = first;
    let counting: Vec<u8> = (1..=1000u16).flat_map(|scale| f32::from(scale).to_le_bytes()).collect();
    let mut tensors = vec![("w", TensorView::new(Dtype::F8_E4M3, shape.into(), &codes).unwrap())];
    for &(name, shape) in scales {
        let bytes = &counting[..4 * shape.iter().product::<usize>()];
        tensors.push((name, TensorView::new(Dtype::F32, shape.into(), bytes).unwrap()));
    }
    Model::folder("single")
        .with("config.json", format!(r#"{{"quantization_config":{settings}}}"#))
        .with("model.safetensors", safetensors::serialize(tensors, None).unwrap())
}

#[test]
fn each_weight_gets_the_scale_of_its_block() {
    let by_row = compressed(r#""type":"float","strategy":"channel""#, "");
    let by_block = compressed(r#""type":"float","strategy":"block","block_structure":[2,16]"#, "");
    // The function gives the number of the scale, from a row and a column.
    type Case<'a> = (&'a str, &'a [usize], (&'a str, &'a [usize]), fn(usize, usize) -> usize, Format);
    let cases: [Case<'_>; 8] = [
        (r#"{"quant_method":"fp8"}"#, &[3, 64], ("w_scale_inv", &[]), |_, _| 0, Format::F8_SCALED),
        (
            r#"{"quant_method":"fbgemm_fp8"}"#,
            &[3, 128],
            ("w_scale", &[3, 1]),
            |row, _| row,
            Format::F8_SCALED,
        ),
        (&by_row, &[3, 7], ("w_scale", &[3]), |row, _| row, Format::F32),
        (&by_block, &[3, 64], ("w_scale", &[2, 4]), |row, column| row / 2 * 4 + column / 16, Format::F32),
        // The last blocks are cut short, as in DeepSeek V3.
        (
            BLOCKS,
            &[130, 192],
            ("w_scale_inv", &[2, 2]),
            |row, column| row / 128 * 2 + column / 128,
            Format::F8_SCALED,
        ),
        (
            BLOCKS,
            &[2, 130, 64],
            ("w_scale_inv", &[2, 2, 1]),
            |row, _| row / 130 * 2 + row % 130 / 128,
            Format::F8_SCALED,
        ),
        (BLOCKS, &[2, 3, 64], ("w_scale_inv", &[2, 1, 1]), |row, _| row / 3, Format::F8_SCALED),
        (BLOCKS, &[2, 3, 64], ("w_scale_inv", &[1]), |_, _| 0, Format::F8_SCALED),
    ];
    for (settings, shape, scales, place, format) in cases {
        let model = folder(
            settings,
            shape,
            CODES[0].0,
            &[scales, ("x.input_scale", &[]), ("w_activation_scale", &[2])],
        );
        let checkpoint = model.open(Scope::Everything).unwrap();
        let [tensor] = &checkpoint.tensors[..] else { panic!("scales are left") };
        assert_eq!((tensor.format, &tensor.shape[..]), (format, shape));
        let (rows, columns) = (tensor.rows(), tensor.columns());
        let value = |index: usize| CODES[index % 5].1 * (1 + place(index / columns, index % columns)) as f32;
        for rows in [0..rows, 1..rows - 1, rows - 1..rows] {
            let expected: Vec<_> = (rows.start * columns..rows.end * columns).map(value).collect();
            assert!(
                tensor.values(rows.clone()).unwrap() == expected,
                "{shape:?} by {scales:?}, rows {rows:?}"
            );
        }
    }
}

#[test]
fn views_that_split_blocks_keep_the_values() {
    let open = |shape: &[usize], scales: &[usize]| {
        folder(BLOCKS, shape, CODES[0].0, &[("w_scale", scales)])
            .open(Scope::Everything)
            .unwrap()
            .tensors
            .remove(0)
    };
    let tensor = open(&[2, 3, 192], &[2, 1, 2]);
    let values = tensor.values(0..6).unwrap();
    let reversed = tensor.with_columns_in((0..192).rev().collect()).values(5..6).unwrap();
    assert!(reversed.iter().rev().eq(&values[5 * 192..]));
    assert_eq!(tensor.transposed().values(383..384).unwrap(), [4, 5, 6].map(|row| values[row * 192 - 1]));
    let error = open(&[1, 64, 64], &[1, 64]).transposed().values(0..1).unwrap_err();
    assert!(error.to_string().contains("stored transposed"), "{error}");
}

#[test]
fn scales_that_are_missing_or_do_not_fit_are_refused() {
    let with = |settings: &str, scales| folder(settings, &[256, 256], 0, scales);
    with(BLOCKS, &[]).assert_refused(&["w is FP8", "w_scale_inv"]);
    with(BLOCKS, &[("w_scale_inv", &[4, 2])]).assert_refused(&["[256, 256]", "[4, 2]"]);
    with(r#"{"quant_method":"fp8"}"#, &[("w_scale_inv", &[2, 2])]).assert_refused(&["config.json"]);
    with(r#"{"quant_method":"fp8","weight_block_size":[0,1]}"#, &[]).assert_refused(&["weight_block_size"]);
    for (weights, more, key) in [
        (r#""type":"int""#, "", "weights.type"),
        (r#""symmetric":false"#, "", "weights.symmetric"),
        (r#""strategy":"group""#, "", "weights.strategy"),
        (r#""type":"float""#, r#","transform_config":{"u":{"type":"hadamard"}}"#, "transform_config"),
        (r#""type":"float""#, r#","sparsity_config":{"format":"sparse-24-bitmask"}"#, "sparsity_config"),
    ] {
        with(&compressed(weights, more), &[("w_scale", &[1])]).assert_refused(&["compressed-tensors", key]);
    }
}

#[test]
fn nan_is_refused_as_it_is_read() {
    for (settings, scales) in [("null", &[][..]), (BLOCKS, &[("w_scale", &[1][..])])] {
        let tensor =
            folder(settings, &[2, 64], 0xff, scales).open(Scope::Everything).unwrap().tensors.remove(0);
        let matrix = Matrix::new(tensor.clone(), tensor.format);
        assert!(matrix.read(1..2).is_ok());
        assert!(matrix.read(0..2).unwrap_err().to_string().contains("tensor w holds NaN"));
    }
}
