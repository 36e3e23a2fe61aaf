//! Writes a checkpoint as GGUF version 3, a few rows at a time.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::header::MAGIC;
use super::tensors::alignment;
use crate::error::{Error, Result, ensure, error, human_bytes};
use crate::format::{Array, Checkpoint, Tensor, Value};

const VERSION: u32 = 3;
const CHUNK_BYTES: usize = 1 << 20;

/// The value types that are written, by their numbers in the file.
#[derive(Clone, Copy)]
enum Type {
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    String = 8,
    Array = 9,
    I64 = 11,
    F64 = 12,
}

impl Checkpoint {
    /// Writes beside `path` and then renames, so that a failure leaves what was there. Names are written as they
    /// are, so they must be GGUF's.
    pub fn save_gguf(&self, path: &Path) -> Result<()> {
        ensure!(
            path.file_name().is_some() && !fs::metadata(path).is_ok_and(|found| !found.is_file()),
            InvalidRequest,
            "cannot write a model to `{}`, which is not a plain file. Give a name such as model.gguf",
            path.display()
        );
        let unfinished = path.with_added_extension(format!("{}.part", std::process::id()));
        let size = human_bytes(self.tensors.iter().map(Tensor::size).sum());
        let failed = |cause: io::Error| {
            error!(
                Io,
                "cannot write {}: {cause}. Choose a folder that exists, is writable and has {size} free",
                path.display()
            )
        };
        let file = File::create(&unfinished).map_err(failed)?;
        let written =
            self.write_gguf(file, &failed).and_then(|()| fs::rename(&unfinished, path).map_err(failed));
        written.inspect_err(|_| _ = fs::remove_file(&unfinished))
    }

    fn write_gguf(&self, file: File, failed: &dyn Fn(io::Error) -> Error) -> Result<()> {
        let alignment = alignment(&self.metadata)?;
        let mut out = BufWriter::new(file);
        let pad = |out: &mut BufWriter<File>, size: u64| {
            out.write_all(&vec![0; (size.next_multiple_of(alignment) - size) as usize]).map_err(failed)
        };
        let header = Encoder::header(self, alignment);
        out.write_all(&header).map_err(failed)?;
        pad(&mut out, header.len() as u64)?;
        for tensor in &self.tensors {
            let step = CHUNK_BYTES.div_ceil(tensor.format.row_bytes(tensor.columns()).max(1));
            for first in (0..tensor.rows()).step_by(step) {
                let rows = first..tensor.rows().min(first + step);
                out.write_all(&tensor.read_rows(rows.clone())?).map_err(failed)?;
                tensor.release_rows(rows);
            }
            pad(&mut out, tensor.size())?;
        }
        out.flush().and_then(|()| out.get_ref().sync_all()).map_err(failed)
    }
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn header(checkpoint: &Checkpoint, alignment: u64) -> Vec<u8> {
        let mut out = Self([MAGIC, &VERSION.to_le_bytes()].concat());
        out.count(checkpoint.tensors.len());
        out.count(checkpoint.metadata.0.len());
        for (key, value) in &checkpoint.metadata.0 {
            out.text(key);
            out.value(value);
        }
        let mut offset = 0u64;
        for tensor in &checkpoint.tensors {
            out.text(&tensor.name);
            out.0.extend((tensor.shape.len() as u32).to_le_bytes());
            tensor.shape.iter().rev().for_each(|&size| out.count(size));
            out.0.extend(tensor.format.gguf_type().to_le_bytes());
            out.0.extend(offset.to_le_bytes());
            offset += tensor.size().next_multiple_of(alignment);
        }
        out.0
    }

    /// llama.cpp insists on each key's type: u32 for a count, i32 in a list, and f32. Other types are for the
    /// numbers that these cannot hold.
    fn value(&mut self, value: &Value) {
        match value {
            Value::Bool(flag) => self.typed(Type::Bool, &[(*flag).into()]),
            Value::Int(number) => match (u32::try_from(*number), i32::try_from(*number)) {
                (Ok(count), _) => self.typed(Type::U32, &count.to_le_bytes()),
                (_, Ok(negative)) => self.typed(Type::I32, &negative.to_le_bytes()),
                _ => self.typed(Type::I64, &number.to_le_bytes()),
            },
            Value::Float(number) if fits_f32(number) => {
                self.typed(Type::F32, &(*number as f32).to_le_bytes())
            }
            Value::Float(number) => self.typed(Type::F64, &number.to_le_bytes()),
            Value::String(text) => {
                self.typed(Type::String, &[]);
                self.text(text);
            }
            Value::Array(array) => {
                self.typed(Type::Array, &[]);
                self.array(array);
            }
        }
    }

    fn array(&mut self, array: &Array) {
        match array {
            Array::Bool(flags) => self.list(Type::Bool, flags, |out, &flag| out.0.push(flag.into())),
            Array::Int(numbers) if numbers.iter().all(|&number| i32::try_from(number).is_ok()) => {
                self.list(Type::I32, numbers, |out, &number| out.0.extend((number as i32).to_le_bytes()));
            }
            Array::Int(numbers) => {
                self.list(Type::I64, numbers, |out, number| out.0.extend(number.to_le_bytes()))
            }
            Array::Float(numbers) if numbers.iter().all(fits_f32) => {
                self.list(Type::F32, numbers, |out, &number| out.0.extend((number as f32).to_le_bytes()));
            }
            Array::Float(numbers) => {
                self.list(Type::F64, numbers, |out, number| out.0.extend(number.to_le_bytes()))
            }
            Array::String(texts) => self.list(Type::String, texts, |out, text| out.text(text)),
            Array::Nested(arrays) => self.list(Type::Array, arrays, Self::array),
        }
    }

    fn list<T>(&mut self, element: Type, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.typed(element, &(items.len() as u64).to_le_bytes());
        items.iter().for_each(|item| write(self, item));
    }

    fn typed(&mut self, kind: Type, bytes: &[u8]) {
        self.0.extend((kind as u32).to_le_bytes());
        self.0.extend(bytes);
    }

    fn text(&mut self, text: &str) {
        self.count(text.len());
        self.0.extend(text.as_bytes());
    }

    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }
}

fn fits_f32(number: &f64) -> bool {
    f64::from(*number as f32) == *number || number.is_nan()
}
