//! Reads a prompt file, or standard input, as its author meant it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

const REMEDY: &str = "Save it as UTF-8";

pub fn read(path: &Path) -> Result<String> {
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read {}. Check the path", path.display()))?;
    decode(&bytes).with_context(|| path.display().to_string())
}

/// Decodes UTF-8 or UTF-16, drops a byte order mark, and turns CRLF into LF.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => bail!("the text is UTF-32. {REMEDY}"),
        [0xFF, 0xFE, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ if is_unmarked_utf16(bytes, 1) => utf16(bytes, u16::from_le_bytes)?,
        _ if is_unmarked_utf16(bytes, 0) => utf16(bytes, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    Ok(text.strip_prefix('\u{FEFF}').unwrap_or(&text).replace("\r\n", "\n"))
}

/// Latin, Greek, Cyrillic, Hebrew and Arabic letters have high bytes under 9. In UTF-8 those are
/// control codes, which text hardly ever holds.
fn is_unmarked_utf16(bytes: &[u8], high_byte: usize) -> bool {
    let (units, odd_byte) = bytes.as_chunks::<2>();
    let letters = units.iter().filter(|unit| unit[high_byte] < 9 && unit[1 - high_byte] >= 9).count();
    odd_byte.is_empty() && letters > units.len() / 2
}

fn utf8(bytes: &[u8]) -> Result<String> {
    str::from_utf8(bytes).map(String::from).map_err(|cause| {
        let offset = cause.valid_up_to();
        anyhow!("the text is not valid UTF-8 at byte offset {offset} (0x{:02X}). {REMEDY}", bytes[offset])
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (units, _) = bytes.as_chunks::<2>();
    let text: String = char::decode_utf16(units.iter().copied().map(unit)).map_while(Result::ok).collect();
    let offset = 2 * text.encode_utf16().count();
    ensure!(offset == bytes.len(), "the text is not valid UTF-16 at byte offset {offset}. {REMEDY}");
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_encoding_gives_the_same_text() {
        for text in ["a", "Why?\r\nBecause é 🦀\r\n", "Привет, мир\r\n"] {
            for marked in [text.to_owned(), format!("\u{FEFF}{text}")] {
                let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
                for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.as_bytes().to_vec()] {
                    assert_eq!(decode(&bytes).unwrap(), text.replace("\r\n", "\n"), "{bytes:?}");
                }
            }
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        for text in ["", "a\rb", "a\0bc", "\t\n", " a\u{FEFF} \n\n", "日本語だ"] {
            assert_eq!(decode(text.as_bytes()).unwrap(), text);
        }
    }

    #[test]
    fn invalid_bytes_are_located() {
        let cases: [(&[u8], &str); 5] = [
            (b"\x61\xE6\xAD", "UTF-8 at byte offset 1 (0xE6)"),
            (b"\xEF\xBB\xBFa\xFF", "UTF-8 at byte offset 4"),
            (b"\xFF\xFEa\0\x00\xD8b\0", "UTF-16 at byte offset 4"),
            (b"\xFE\xFF\0a\0", "UTF-16 at byte offset 4"),
            (b"\xFF\xFE\0\0a\0\0\0", "UTF-32"),
        ];
        for (bytes, expected) in cases {
            let message = decode(bytes).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
