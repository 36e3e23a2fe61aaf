//! Each format against the `gguf` package and llama.cpp. `tests/oracle/blocks_fixtures.py` makes the answers.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::codebook::{self, Codebook};
use super::encode::{Encode, rows_on};
use super::{Format, Plain, Quantization, Site, Traits};
use crate::simd::{Portable, Simd};

fn read(name: &str) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/blocks").join(name);
    fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn read_floats(name: &str) -> Vec<f32> {
    read(name).as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

fn read_json<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&read(name)).unwrap()
}

const COLUMNS: usize = 256;

fn encode(format: Format, values: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    // Not zeros, which would hide bytes that are left unwritten.
    let mut bytes = vec![0xa5; format.row_bytes(values.len())];
    format.encoder().unwrap()(Plain { values, columns: COLUMNS, importance }, &mut bytes);
    bytes
}

fn decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![f32::NAN; bytes.len() / format.block_bytes() * format.block_values()];
    format.decode(bytes, &mut values);
    values
}

/// For each format, the error of llama.cpp's quantizer without `importance.f32` and with it, where it searches.
fn llama_cpp_errors() -> BTreeMap<String, [Option<f64>; 2]> {
    read_json("typical_errors.json")
}

#[test]
fn decoding_equals_the_gguf_packages_bit_for_bit() {
    for format in Format::of_gguf() {
        let name = format.name();
        let actual = decode(format, &read(&format!("{name}.bin")));
        let expected = read_floats(&format!("{name}.f32"));
        assert_eq!(actual.len(), expected.len(), "{name}");
        for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
            assert!(actual.to_bits() == expected.to_bits(), "{name}[{index}]: {actual:e}, not {expected:e}");
        }
    }
}

/// Random blocks reach only a few of the entries.
#[test]
fn every_codebook_entry_equals_the_gguf_packages() {
    /// `restore` undoes the factor or the shift that every weight of the format has.
    fn check<const COUNT: usize>(name: &str, codebook: &Codebook<COUNT>, restore: fn(f32) -> f32) {
        let expected = read(&format!("codebook.{name}.bin"));
        for (entry, expected) in expected.chunks(expected.len() / COUNT).enumerate() {
            let mut values = vec![0.0; expected.len()];
            codebook.decode(entry, 0, 1.0, 0, &mut values);
            let actual: Vec<_> = values.into_iter().map(restore).collect();
            let expected: Vec<_> = expected.iter().map(|&level| f32::from(level as i8)).collect();
            assert_eq!(actual, expected, "{name}[{entry}]");
        }
    }
    check("IQ1_S", &codebook::IQ1, |value| value - 0.125);
    check("IQ2_XXS", &codebook::IQ2_XXS, |value| value * 8.0);
    check("IQ2_XS", &codebook::IQ2_XS, |value| value * 8.0);
    check("IQ2_S", &codebook::IQ2_S, |value| value * 8.0);
    check("IQ3_XXS", &codebook::IQ3_XXS, |value| value * 4.0);
    check("IQ3_S", &codebook::IQ3_S, |value| value);
}

#[test]
fn type_numbers_are_the_gguf_packages() {
    let numbers: BTreeMap<String, u32> = read_json("type_numbers.json");
    let own = Format::of_gguf().map(|format| (format.name().to_owned(), format.gguf_type()));
    assert_eq!(own.collect::<BTreeMap<_, _>>(), numbers);
}

#[test]
fn encoding_gives_the_gguf_packages_bytes() {
    let values = read_floats("awkward.f32");
    for format in Format::writable()
        .filter(|format| format.is_dense() || format.block_values() == 32 && *format != Format::IQ4_NL)
    {
        let name = format.name();
        let size = format.block_bytes();
        let actual = encode(format, &values, None);
        let expected = read(&format!("awkward.{name}.bin"));
        assert_eq!(actual.len(), expected.len(), "{name}");
        for (index, (actual, expected)) in actual.chunks(size).zip(expected.chunks(size)).enumerate() {
            assert_eq!(actual, expected, "{name} block {index}");
        }
    }
}

#[test]
fn searching_encoders_lose_no_more_than_llama_cpps() {
    let values = read_floats("typical.f32");
    let importance = read_floats("importance.f32");
    for (name, errors) in llama_cpp_errors() {
        let format = Format::writable().find(|format| format.name() == name).unwrap();
        for (importance, theirs) in [None, Some(&importance[..])].into_iter().zip(errors) {
            let Some(theirs) = theirs else { continue };
            let restored = decode(format, &encode(format, &values, importance));
            let costs = importance.unwrap_or(&[1.0]).iter().cycle();
            let squares = values
                .iter()
                .zip(restored)
                .zip(costs)
                .map(|((value, back), cost)| f64::from(cost * (value - back).powi(2)));
            let ratio = (squares.sum::<f64>() / values.len() as f64).sqrt() / theirs;
            println!("{name}, importance {}: {ratio:.4} times llama.cpp's error", importance.is_some());
            assert!(ratio <= 1.02, "{name}");
        }
    }
}

#[test]
fn empty_and_tiny_blocks_stay_near_zero() {
    for format in Format::writable() {
        for importance in [None, Some(&[1.0; COLUMNS][..]), Some(&[0.0; COLUMNS])] {
            for value in [0.0f32, 1e-11, -1e-11, 1e-42] {
                let restored = decode(format, &encode(format, &[value; COLUMNS], importance));
                let is_near = |back: &f32| back.abs() <= 2.0 * value.abs();
                assert!(restored.iter().all(is_near), "{} of {value:e}: {restored:?}", format.name());
            }
        }
    }
}

/// Constant and one-signed groups, a lone outlier, an empty group among others, and the ends of f16's range.
#[test]
fn awkward_blocks_keep_their_shape() {
    let awkward = read_floats("awkward.f32");
    let typical = read_floats("typical.f32");
    let scaled = |factor: f32| {
        typical[..COLUMNS].iter().map(|value| (value * factor).clamp(-65504.0, 65504.0)).collect()
    };
    let without_outlier = awkward[..COLUMNS].iter().map(|value| value.clamp(-1.0, 1.0)).collect();
    let rows: [Vec<f32>; 7] = [
        awkward[..COLUMNS].into(),
        without_outlier,
        vec![0.5; COLUMNS],
        vec![-0.5; COLUMNS],
        scaled(0.01),
        scaled(1.0),
        scaled(1e6),
    ];
    for format in Format::writable() {
        for importance in [None, Some(&[1.0; COLUMNS][..])] {
            for (index, row) in rows.iter().enumerate() {
                let restored = decode(format, &encode(format, row, importance));
                let error: f32 = row.iter().zip(restored).map(|(value, back)| (value - back).powi(2)).sum();
                let relative = (error / row.iter().map(|value| value * value).sum::<f32>()).sqrt();
                // Each bit halves the error. IQ2_S has no level near zero, so at best a lone outlier costs it 0.58.
                let bits = (8 * format.row_bytes(COLUMNS) / COLUMNS).min(8) as i32;
                assert!(
                    relative <= (4.0 * 0.5f32.powi(bits)).min(0.6),
                    "{}, row {index}: {relative}",
                    format.name()
                );
            }
        }
    }
}

#[test]
fn every_instruction_set_gives_the_same_bytes() {
    fn check<B: Encode>(format: Format) {
        fn on<B: Encode>(simd: impl Simd, plain: Plain<'_>) -> Vec<u8> {
            let mut bytes = vec![0; plain.values.len() / B::VALUES * B::BYTES];
            rows_on::<B, _>(simd, plain, &mut bytes);
            bytes
        }
        // 23 rows fill no set's lanes.
        let values = [read_floats("awkward.f32"), read_floats("typical.f32")[..19 * COLUMNS].into()].concat();
        for importance in [None, Some(&read_floats("importance.f32")[..])] {
            let plain = Plain { values: &values, columns: COLUMNS, importance };
            let widest = encode(format, &values, importance);
            assert!(on::<B>(Portable, plain) == widest, "{}", format.name());
            #[cfg(target_arch = "x86_64")]
            assert!(
                crate::simd::Avx2::detect().is_none_or(|simd| on::<B>(simd, plain) == widest),
                "{}",
                format.name()
            );
        }
    }
    // One for each search.
    check::<super::q8_0::Layout>(Format::Q8_0);
    check::<super::q5_0::Layout>(Format::Q5_0);
    check::<super::q4_k::Layout>(Format::Q4_K);
    check::<super::iq4_xs::Layout>(Format::IQ4_XS);
    check::<super::iq3_xxs::Layout>(Format::IQ3_XXS);
}

#[test]
fn names_are_llama_cpps_in_any_case() {
    for (name, meant) in [
        ("q4_k", "Q4_K_M"),
        ("Q3_K", "Q3_K_M"),
        ("q5_K", "Q5_K_M"),
        ("iq3_s", "IQ3_S"),
        ("mxfp4", "MXFP4_MOE"),
    ] {
        assert_eq!(name.parse::<Quantization>().unwrap().to_string(), meant);
    }
    assert!("IQ1_S".parse::<Quantization>().unwrap_err().to_string().contains("IQ3_XXS"));
}

#[test]
fn mixes_choose_llama_quantizes_formats_for_smollm2() {
    let mixes: BTreeMap<String, Vec<(String, usize, Vec<String>)>> = read_json("smollm2_mixes.json");
    for (mix, matrices) in mixes {
        let quantization: Quantization = mix.parse().unwrap();
        for (kind, columns, expected) in matrices {
            let traits = Traits { layers: 30, grouping: 3, is_tied: true, ..Traits::default() };
            let format = |layer| {
                quantization.wanted(Site::new(&kind, layer, traits), traits, columns).fitting(columns)
            };
            let chosen = (0..expected.len()).map(|layer| format(layer).name());
            assert_eq!(chosen.collect::<Vec<_>>(), expected, "{kind} in {mix}");
        }
    }
}
