//! A model's files as `Blob`s, which the browser keeps on disk and a worker can read in pieces.

use std::io;
use std::sync::{Arc, OnceLock};

use js_sys::{Function, Uint8Array};
use sconce::{Model, ModelOptions, Source};
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{Blob, FileReaderSync};

/// As any format's weights or scales, these bytes are finite and not zero.
const FILLER: u8 = 0x3c;

fn read(blob: &Blob, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    let start = offset as f64;
    let end = offset as f64 + buffer.len() as f64;
    let read = || FileReaderSync::new()?.read_as_array_buffer(&blob.slice_with_f64_and_f64(start, end)?);
    let reason =
        |thrown: JsValue| thrown.unchecked_into::<js_sys::Error>().message().as_string().unwrap_or_default();
    let bytes = Uint8Array::new(&read().map_err(|thrown| io::Error::other(reason(thrown)))?.into());
    if bytes.length() as usize != buffer.len() {
        return Err(io::Error::other("it has changed"));
    }
    bytes.copy_to(buffer);
    Ok(())
}

struct Whole {
    blob: Blob,
    on_read: Function,
}

impl Source for Whole {
    fn size(&self) -> u64 {
        self.blob.size() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        drop(self.on_read.call1(&JsValue::NULL, &buffer.len().into()));
        read(&self.blob, offset, buffer)
    }
}

/// `on_read` gets the length of each read.
pub fn open(
    names: Vec<String>,
    blobs: Vec<Blob>,
    on_read: &Function,
    options: &ModelOptions,
) -> sconce::Result<Model> {
    let files = blobs.into_iter().map(|blob| Whole { blob, on_read: on_read.clone() });
    Model::from_sources(names.into_iter().zip(files), options)
}

/// The index of a file whose header goes on beyond its start.
#[derive(Clone, Copy)]
pub struct TooShort(pub usize);

/// A file of which only the start has been downloaded. A header is read from the first byte on, without gaps, so
/// any read that begins later is of weights. What a model needs does not depend on those.
struct Start {
    blob: Blob,
    size: u64,
    index: usize,
    too_short: Arc<OnceLock<TooShort>>,
}

impl Source for Start {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let known = self.blob.size() as u64;
        if offset > known {
            buffer.fill(FILLER);
            return Ok(());
        }
        if offset + buffer.len() as u64 > known {
            self.too_short.get_or_init(|| TooShort(self.index));
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        read(&self.blob, offset, buffer)
    }
}

/// A model that can be measured, but not run.
pub fn open_starts(
    names: Vec<String>,
    starts: Vec<Blob>,
    sizes: Vec<f64>,
    options: &ModelOptions,
) -> Result<sconce::Result<Model>, TooShort> {
    let too_short = Arc::<OnceLock<_>>::default();
    let start =
        |(index, (blob, size))| Start { blob, size: size as u64, index, too_short: too_short.clone() };
    let model = Model::from_sources(
        names.into_iter().zip(starts.into_iter().zip(sizes).enumerate().map(start)),
        options,
    );
    too_short.get().map_or(Ok(model), |&file| Err(file))
}
