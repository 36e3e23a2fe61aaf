//! Each format against the `gguf` package and llama.cpp. `tests/oracle/blocks_fixtures.py` makes the answers.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::codebook::{self, Codebook};
use super::{Format, Quantization, Role};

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

fn writable() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|format| format.encoder().is_some())
}

fn encode(format: Format, values: &[f32]) -> Vec<u8> {
    let mut bytes = vec![0; format.row_bytes(values.len())];
    format.encoder().unwrap()(values, &mut bytes);
    bytes
}

fn decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![f32::NAN; bytes.len() / format.block_bytes() * format.block_values()];
    format.decode(bytes, &mut values);
    values
}

/// For the formats that the package cannot encode: the error of llama.cpp's own quantizer.
fn llama_cpp_errors() -> BTreeMap<String, f64> {
    read_json("typical_errors.json")
}

#[test]
fn decoding_equals_the_gguf_packages_bit_for_bit() {
    for &format in Format::ALL {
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
    for &format in Format::ALL {
        assert_eq!(Format::from_gguf_type(numbers[format.name()]), Some(format));
    }
}

#[test]
fn encoding_gives_the_gguf_packages_bytes() {
    let (values, searched) = (read_floats("awkward.f32"), llama_cpp_errors());
    for format in writable().filter(|format| !searched.contains_key(format.name())) {
        let (name, size) = (format.name(), format.block_bytes());
        let (actual, expected) = (encode(format, &values), read(&format!("awkward.{name}.bin")));
        assert_eq!(actual.len(), expected.len(), "{name}");
        for (index, (actual, expected)) in actual.chunks(size).zip(expected.chunks(size)).enumerate() {
            assert_eq!(actual, expected, "{name} block {index}");
        }
    }
}

#[test]
fn searching_encoders_lose_no_more_than_llama_cpps() {
    let (values, errors) = (read_floats("typical.f32"), llama_cpp_errors());
    for format in writable() {
        let Some(theirs) = errors.get(format.name()) else { continue };
        let restored = decode(format, &encode(format, &values));
        let squares: f64 =
            values.iter().zip(restored).map(|(value, back)| f64::from(value - back).powi(2)).sum();
        let ratio = (squares / values.len() as f64).sqrt() / theirs;
        println!("{}: {ratio:.4} times llama.cpp's error", format.name());
        assert!(ratio <= 1.02, "{}", format.name());
    }
}

#[test]
fn empty_and_tiny_blocks_stay_near_zero() {
    for format in writable() {
        for value in [0.0f32, 1e-11, -1e-11, 1e-42] {
            let restored = decode(format, &encode(format, &[value; 256]));
            let is_near = |back: &f32| back.abs() <= 2.0 * value.abs();
            assert!(restored.iter().all(is_near), "{} of {value:e}: {restored:?}", format.name());
        }
    }
}

#[test]
fn mixes_choose_llama_quantizes_formats_for_smollm2() {
    let mixes: BTreeMap<String, Vec<(String, usize, Vec<String>)>> = read_json("smollm2_mixes.json");
    for (mix, matrices) in mixes {
        let quantization: Quantization = mix.parse().unwrap();
        for (kind, columns, expected) in matrices {
            let role = |layer| match kind.as_str() {
                // SmolLM2's embedding is also its output head.
                "token_embd" => Role::Head,
                "attn_v" | "ffn_down" => Role::Sensitive { layer, layers: expected.len() },
                _ => Role::Other,
            };
            let chosen = (0..expected.len()).map(|layer| quantization.format(role(layer), columns).name());
            assert_eq!(chosen.collect::<Vec<_>>(), expected, "{kind} in {mix}");
        }
    }
}
