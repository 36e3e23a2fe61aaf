//! Writes the header of a GGUF version 3 file.

use std::collections::BTreeMap;

use super::header::MAGIC;
use crate::format::{Array, Metadata, Tensor, Value};

const VERSION: u32 = 3;

// Value types, by their numbers in the file.
pub(super) const U16: u32 = 2;
const U32: u32 = 4;
pub(super) const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const U64: u32 = 10;
const I64: u32 = 11;
const F64: u32 = 12;

/// The ends of the keys that llama.cpp reads only so.
const LISTS_OF_U64: [&str; 3] = [".ple.layer_multipliers", ".ple.head_offsets", ".ple.head_vocab_sizes"];

/// Padded, so that the first tensor follows it.
pub(super) fn header(
    metadata: &Metadata,
    number_types: &BTreeMap<String, u32>,
    tensors: &[Tensor],
    alignment: u64,
) -> Vec<u8> {
    let mut out = Encoder([MAGIC, &VERSION.to_le_bytes()].concat());
    out.count(tensors.len());
    out.count(metadata.0.len());
    // Some readers want the architecture before the keys that are named after it.
    let mut keys: Vec<_> = metadata.0.iter().collect();
    keys.sort_by_key(|(key, _)| *key != "general.architecture");
    for (key, value) in keys {
        out.text(key);
        let is_u64 = LISTS_OF_U64.iter().any(|end| key.ends_with(end));
        out.value(value, number_types.get(key).copied().or(is_u64.then_some(U64)));
    }
    let mut offset = 0u64;
    for tensor in tensors {
        out.text(&tensor.name);
        out.word(tensor.shape.len() as u32);
        tensor.shape.iter().rev().for_each(|&size| out.count(size));
        out.word(tensor.format.gguf_type());
        out.0.extend(offset.to_le_bytes());
        offset += tensor.size().next_multiple_of(alignment);
    }
    out.0.resize(out.0.len().next_multiple_of(alignment as usize), 0);
    out.0
}

struct Encoder(Vec<u8>);

impl Encoder {
    /// llama.cpp insists on each key's type. Where none is `given`, that is u32 for a count, i32 in a list, and
    /// f32; other types are for the numbers that these cannot hold.
    fn value(&mut self, value: &Value, given: Option<u32>) {
        match value {
            Value::Null => unreachable!("only a folder has nulls, and its keys are never copied"),
            Value::Bool(flag) => {
                self.word(BOOL);
                self.0.push((*flag).into());
            }
            Value::Int(number) => {
                let id = given.unwrap_or(if u32::try_from(*number).is_ok() {
                    U32
                } else {
                    signed_type(&[*number])
                });
                self.word(id);
                self.integer(*number, id);
            }
            Value::Float(number) => {
                let id = given.unwrap_or(float_type(&[*number]));
                self.word(id);
                self.float(*number, id);
            }
            Value::String(text) => {
                self.word(STRING);
                self.text(text);
            }
            Value::Array(array) => {
                self.word(ARRAY);
                self.array(array, given);
            }
        }
    }

    fn array(&mut self, array: &Array, given: Option<u32>) {
        match array {
            Array::Bool(flags) => self.list(BOOL, flags, |out, &flag| out.0.push(flag.into())),
            Array::Int(numbers) => {
                let id = given.unwrap_or_else(|| signed_type(numbers));
                self.list(id, numbers, |out, &number| out.integer(number, id));
            }
            Array::Float(numbers) => {
                let id = given.unwrap_or_else(|| float_type(numbers));
                self.list(id, numbers, |out, &number| out.float(number, id));
            }
            Array::String(texts) => self.list(STRING, texts, |out, text| out.text(text)),
            Array::Nested(arrays) => self.list(ARRAY, arrays, |out, array| out.array(array, None)),
        }
    }

    fn list<T>(&mut self, element: u32, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.word(element);
        self.count(items.len());
        items.iter().for_each(|item| write(self, item));
    }

    fn integer(&mut self, number: i64, id: u32) {
        // Unsigned and signed types come in pairs, of 1, 2 and 4 bytes.
        let bytes = if id <= I32 { 1 << (id / 2) } else { 8 };
        self.0.extend(&number.to_le_bytes()[..bytes]);
    }

    fn float(&mut self, number: f64, id: u32) {
        if id == F32 { self.word((number as f32).to_bits()) } else { self.0.extend(number.to_le_bytes()) }
    }

    fn text(&mut self, text: &str) {
        self.count(text.len());
        self.0.extend(text.as_bytes());
    }

    fn word(&mut self, word: u32) {
        self.0.extend(word.to_le_bytes());
    }

    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }
}

fn signed_type(numbers: &[i64]) -> u32 {
    if numbers.iter().all(|&number| i32::try_from(number).is_ok()) { I32 } else { I64 }
}

fn float_type(numbers: &[f64]) -> u32 {
    if numbers.iter().all(|&number| f64::from(number as f32) == number || number.is_nan()) {
        F32
    } else {
        F64
    }
}
