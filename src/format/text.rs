//! The text files of a folder.

use super::Storage;
use crate::error::{Result, ensure};

/// UTF-8, or what a byte order mark says.
pub(crate) fn read_text(file: &dyn Storage) -> Result<String> {
    let bytes = file.read(0..file.size())?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed,
        InvalidModel,
        "the file is corrupt or truncated: it is not valid {}. Save it as UTF-8, or download it again",
        encoding.name()
    );
    Ok(text.into_owned())
}
