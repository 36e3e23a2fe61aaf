//! Halves of UTF-16 pairs in JSON, which Rust's strings cannot hold.

use std::borrow::Cow;

/// The length of `\uXXXX`.
const ESCAPE: usize = 6;

/// Turns each `\u` escape of a lone surrogate into that of U+FFFD, so that `serde_json` takes the text.
///
/// JavaScript writes one where it has cut an emoji in two. Every other byte stays where it is.
pub fn replace_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let mut mended = Cow::Borrowed(json);
    let mut next = 0;
    while let Some(skipped) = json.get(next..).and_then(|rest| rest.iter().position(|&byte| byte == b'\\')) {
        let start = next + skipped;
        next = match code_unit(json, start) {
            Some(0xD800..0xDC00) if matches!(code_unit(json, start + ESCAPE), Some(0xDC00..0xE000)) => {
                start + 2 * ESCAPE
            }
            Some(0xD800..0xE000) => {
                mended.to_mut()[start..start + ESCAPE].copy_from_slice(br"\ufffd");
                start + ESCAPE
            }
            // Past the escaped character, which may be a backslash.
            _ => start + 2,
        };
    }
    mended
}

fn code_unit(json: &[u8], start: usize) -> Option<u32> {
    let digits = json.get(start..start + ESCAPE)?.strip_prefix(br"\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_of_escapes_reads_as_lossy_utf16_does() {
        let parts: [(&str, &[u16]); 6] = [
            (r"\ud83d", &[0xD83D]),
            (r"\uDE00", &[0xDE00]),
            (r"\u0041", &[0x41]),
            (r"\\", &[0x5C]),
            (r"\n", &[0x0A]),
            ("ud83d", &[0x75, 0x64, 0x38, 0x33, 0x64]),
        ];
        for number in 0..parts.len().pow(4) {
            let run = [0, 1, 2, 3].map(|place| parts[number / parts.len().pow(place) % parts.len()]);
            let json = format!("\"{}\"", run.map(|(text, _)| text).concat());
            let read: String = serde_json::from_slice(&replace_lone_surrogates(json.as_bytes())).unwrap();
            assert_eq!(read, String::from_utf16_lossy(&run.map(|(_, units)| units).concat()), "{json}");
        }
        for cut_short in [r"\", r"\u", r"\ud83", r"\ud8zz"] {
            assert_eq!(replace_lone_surrogates(cut_short.as_bytes()), cut_short.as_bytes());
        }
    }
}
