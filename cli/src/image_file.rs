//! Images in files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sconce::Image;

/// A bitmap of as many pixels as the library takes.
const MOST_BYTES: u64 = 4 * Image::MOST_PIXELS;

pub fn read(path: &Path) -> Result<Image> {
    let shown = || path.display().to_string();
    let file =
        File::open(path).with_context(|| format!("cannot open the image {}. Check the path", shown()))?;
    Image::new(read_at_most(file, MOST_BYTES).with_context(shown)?).with_context(shown)
}

pub fn read_at_most(source: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= limit,
        "it has more than the {limit} bytes that there is room for. Scale it down"
    );
    Ok(bytes)
}
