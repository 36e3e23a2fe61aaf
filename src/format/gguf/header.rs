//! Everything in a GGUF file that comes before the weights.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reader::Reader;
use crate::error::{Error, Result, ensure, error};
use crate::format::{Array, Metadata, Storage, Value, impostor};

pub(super) const MAGIC: &[u8] = b"GGUF";
const MOST_DIMENSIONS: u32 = 4;
const DEEPEST_ARRAY: usize = 8;
/// A name's length, a type and a one-byte value.
const LEAST_KEY_BYTES: u64 = 8 + 4 + 1;
/// A name's length, a dimension count, a type and an offset.
const LEAST_ENTRY_BYTES: u64 = 8 + 4 + 4 + 8;

pub(super) struct Header {
    pub file: Arc<dyn Storage>,
    pub metadata: Metadata,
    /// See [`Checkpoint::number_types`](crate::format::Checkpoint::number_types).
    pub number_types: BTreeMap<String, u32>,
    pub entries: Vec<TensorEntry>,
    /// Without the padding that follows.
    pub size: u64,
}

/// What the header claims about a tensor, unchecked.
pub(super) struct TensorEntry {
    pub name: String,
    /// Innermost first.
    pub dimensions: Vec<u64>,
    pub type_id: u32,
    /// From the start of the weights.
    pub offset: u64,
}

impl Header {
    pub fn read(file: Arc<dyn Storage>) -> Result<Self> {
        check_magic(&impostor::head(&*file)?)?;
        let mut reader = Reader::new(&*file);
        let _magic = reader.u32()?;
        check_version(reader.u32()?)?;
        let tensor_count = reader.count(LEAST_ENTRY_BYTES, "tensors")?;
        let key_count = reader.count(LEAST_KEY_BYTES, "metadata keys")?;

        let mut metadata = Metadata::default();
        let mut number_types = BTreeMap::new();
        for _ in 0..key_count {
            let key = reader.name()?;
            let (value, number_type) =
                read_value(&mut reader).map_err(|error| error.about(format_args!("at `{key}`")))?;
            ensure!(
                !metadata.0.contains_key(&key),
                InvalidModel,
                "the file is corrupt: the key `{key}` appears twice. Download or convert it again"
            );
            number_types.extend(number_type.map(|id| (key.clone(), id)));
            metadata.0.insert(key, value);
        }
        let entries = repeat(tensor_count, || read_entry(&mut reader))?;
        let size = reader.position();
        Ok(Self { file, metadata, number_types, entries, size })
    }
}

fn check_magic(head: &[u8]) -> Result<()> {
    // A file cut inside the magic is reported as truncated by the first read.
    if head.starts_with(MAGIC) || (!head.is_empty() && MAGIC.starts_with(head)) {
        return Ok(());
    }
    Err(impostor::failed_download(head).or_else(|| impostor::other_format(head)).unwrap_or_else(|| {
        error!(
            InvalidModel,
            "this is not a GGUF file, or a corrupt one: it starts with \"{}\". \
             Name a .gguf file or a Hugging Face folder, or download it again",
            head[..head.len().min(48)].escape_ascii()
        )
    }))
}

fn check_version(version: u32) -> Result<()> {
    let remedy = match version {
        2 | 3 => return Ok(()),
        _ if (1..=3).contains(&version.swap_bytes()) => {
            return Err(error!(Unsupported, "this GGUF file is big-endian. Download a little-endian one"));
        }
        1 => "Download a newer release of the model, or convert it again",
        _ => "Update Sconce, or download the file again in case it is corrupt",
    };
    Err(error!(Unsupported, "this is GGUF version {version}, and Sconce reads versions 2 and 3. {remedy}"))
}

fn read_entry(reader: &mut Reader) -> Result<TensorEntry> {
    let name = reader.name()?;
    let rank = reader.u32()?;
    ensure!(
        rank <= MOST_DIMENSIONS,
        InvalidModel,
        "the file is corrupt: tensor `{name}` claims {rank} dimensions. Download it again"
    );
    let dimensions = repeat(rank as usize, || reader.u64())?;
    Ok(TensorEntry { name, dimensions, type_id: reader.u32()?, offset: reader.u64()? })
}

/// GGUF's thirteen value types, grouped by the [`Value`] that they become.
#[derive(Clone, Copy)]
enum ValueType {
    Bool,
    Int { id: u32, bytes: u64, read: fn(&mut Reader) -> Result<i64> },
    Float { id: u32, bytes: u64, read: fn(&mut Reader) -> Result<f64> },
    String,
    Array,
}

fn read_type(reader: &mut Reader) -> Result<ValueType> {
    let id = reader.u32()?;
    macro_rules! number {
        ($kind:ident, $type:ty) => {
            ValueType::$kind {
                id,
                bytes: size_of::<$type>() as u64,
                read: |reader| Ok(<$type>::from_le_bytes(reader.bytes()?).into()),
            }
        };
    }
    Ok(match id {
        0 => number!(Int, u8),
        1 => number!(Int, i8),
        2 => number!(Int, u16),
        3 => number!(Int, i16),
        4 => number!(Int, u32),
        5 => number!(Int, i32),
        6 => number!(Float, f32),
        7 => ValueType::Bool,
        8 => ValueType::String,
        9 => ValueType::Array,
        // A u64 from 2^63 up keeps its bits and turns negative, so it never passes for a count.
        10 | 11 => number!(Int, i64),
        12 => number!(Float, f64),
        unknown => return Err(corrupt(&format!("there is no value type {unknown}"))),
    })
}

/// Also gives the type of a number, or of an array's numbers.
fn read_value(reader: &mut Reader) -> Result<(Value, Option<u32>)> {
    let mut stored = read_type(reader)?;
    let value = match stored {
        ValueType::Bool => Value::Bool(read_bool(reader)?),
        ValueType::Int { read, .. } => Value::Int(read(reader)?),
        ValueType::Float { read, .. } => Value::Float(read(reader)?),
        ValueType::String => Value::String(read_text(reader)?),
        ValueType::Array => {
            stored = read_type(reader)?;
            Value::Array(read_array(reader, stored, 1)?)
        }
    };
    let (ValueType::Int { id, .. } | ValueType::Float { id, .. }) = stored else { return Ok((value, None)) };
    Ok((value, Some(id)))
}

fn read_array(reader: &mut Reader, element: ValueType, depth: usize) -> Result<Array> {
    if depth > DEEPEST_ARRAY {
        return Err(corrupt("its arrays are nested too deeply"));
    }

    let least_bytes = match element {
        ValueType::Bool => 1,
        ValueType::Int { bytes, .. } | ValueType::Float { bytes, .. } => bytes,
        ValueType::String => 8,
        ValueType::Array => 4 + 8,
    };
    let count = reader.count(least_bytes, "array entries")?;
    Ok(match element {
        ValueType::Bool => Array::Bool(repeat(count, || read_bool(reader))?),
        ValueType::Int { read, .. } => Array::Int(repeat(count, || read(reader))?),
        ValueType::Float { read, .. } => Array::Float(repeat(count, || read(reader))?),
        ValueType::String => Array::String(repeat(count, || read_text(reader))?),
        ValueType::Array => Array::Nested(repeat(count, || {
            read_type(reader).and_then(|inner| read_array(reader, inner, depth + 1))
        })?),
    })
}

fn read_bool(reader: &mut Reader) -> Result<bool> {
    match reader.bytes()? {
        [0] => Ok(false),
        [1] => Ok(true),
        [other] => Err(corrupt(&format!("{other} is neither true nor false"))),
    }
}

/// Lossy, because a description in the wrong encoding is no reason to refuse a model.
fn read_text(reader: &mut Reader) -> Result<String> {
    Ok(String::from_utf8_lossy(reader.string()?).into_owned())
}

/// Grows with what has really been read, never from `count`.
fn repeat<T>(count: usize, mut read: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for _ in 0..count {
        items.push(read()?);
    }
    items.shrink_to_fit();
    Ok(items)
}

fn corrupt(cause: &str) -> Error {
    error!(InvalidModel, "the file is corrupt: {cause}. Download it again")
}
