//! Every text that is read from a file or a pipe: UTF-8, or UTF-16 after a byte order mark, with CRLF as LF.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs::{Decoder, DecoderResult, UTF_8};

const REMEDY: &str = "Save it as UTF-8";

pub fn read(path: &Path) -> Result<String> {
    Reader::open(path)?.read_all()
}

pub struct Reader {
    source: Box<dyn BufRead>,
    /// What messages call it.
    name: String,
    decoder: Decoder,
    offset: usize,
    has_ended: bool,
    allows_nul: bool,
}

impl Reader {
    fn new(source: impl BufRead + 'static, name: String) -> Self {
        let decoder = UTF_8.new_decoder();
        Self { source: Box::new(source), name, decoder, offset: 0, has_ended: false, allows_nul: false }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}. Check the path"))?;
        Ok(Self::new(BufReader::new(file), name))
    }

    pub fn stdin() -> Self {
        Self::new(io::stdin().lock(), "standard input".into())
    }

    /// `-` is standard input.
    pub fn open_or_stdin(path: &Path) -> Result<Self> {
        if path.as_os_str() == "-" { Ok(Self::stdin()) } else { Self::open(path) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// NUL is otherwise refused: it is valid UTF-8, but comes from binary data or from another encoding.
    pub fn allowing_nul(self) -> Self {
        Self { allows_nul: true, ..self }
    }

    pub fn read_all(mut self) -> Result<String> {
        let mut text = String::new();
        while !self.has_ended {
            self.decode(usize::MAX, &mut text)??;
        }
        Ok(text.replace("\r\n", "\n"))
    }

    /// `None` at the end. The inner error is that of a line that is not text; the next can still be read.
    pub fn read_line(&mut self) -> Result<Option<Result<String>>> {
        let mut line = String::new();
        let mut outcome = Ok(());
        while !self.has_ended && !line.ends_with('\n') {
            outcome = outcome.and(self.decode(1, &mut line)?);
        }
        let is_line = !line.is_empty() || outcome.is_err();
        Ok(is_line.then(|| outcome.map(|()| line.lines().next().unwrap_or_default().into())))
    }

    /// Adds the text of up to `most` bytes. The inner error is about those bytes.
    fn decode(&mut self, most: usize, text: &mut String) -> Result<Result<()>> {
        let name = &self.name;
        let bytes = self.source.fill_buf().with_context(|| format!("cannot read {name}"))?;
        let bytes = &bytes[..bytes.len().min(most)];
        self.has_ended = bytes.is_empty();
        let room = self.decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut piece = String::with_capacity(room.expect("a buffer is small"));
        let (result, taken) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut piece, self.has_ended);
        self.source.consume(taken);
        self.offset += taken;
        *text += &piece;
        Ok(match result {
            DecoderResult::Malformed(length, beyond) => Err(anyhow!(
                "{name}: the text is not valid {} at byte offset {}. {REMEDY}",
                self.decoder.encoding().name(),
                self.offset.saturating_sub((length + beyond).into())
            )),
            _ if !self.allows_nul && piece.contains('\0') => Err(anyhow!(
                "{name}: the text holds NUL, as do binary data, UTF-32, and UTF-16 without a byte order mark. {REMEDY}"
            )),
            _ => Ok(()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(bytes: &[u8]) -> Reader {
        Reader::new(io::Cursor::new(bytes.to_vec()), "text".into())
    }

    fn lines(bytes: &[u8]) -> Vec<String> {
        let mut reader = reader(bytes);
        let lines = std::iter::from_fn(|| reader.read_line().unwrap());
        lines.map(|line| line.unwrap_or_else(|error| error.to_string())).collect()
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        // In UTF-16, one byte of `上` is that of a newline.
        for text in ["", "a", "Why?\r\n\r\nBecause é 🦀\r\n", "Привет\n上 мир"] {
            let marked = format!("\u{FEFF}{text}");
            let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
            for bytes in
                [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.clone().into(), text.into()]
            {
                assert_eq!(reader(&bytes).read_all().unwrap(), text.replace("\r\n", "\n"), "{bytes:?}");
                assert_eq!(lines(&bytes), text.lines().collect::<Vec<_>>(), "{bytes:?}");
            }
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        for text in ["a\rb", "a\0b\0", "\t\n", " a\u{FEFF} \n\n", "日本語だ"] {
            assert_eq!(reader(text.as_bytes()).allowing_nul().read_all().unwrap(), text);
        }
    }

    #[test]
    fn what_is_not_text_is_refused() {
        let cases: [(&[u8], &str); 7] = [
            (b"\x61\xE6\xAD", "UTF-8 at byte offset 1."),
            (b"caf\xE9 noir", "UTF-8 at byte offset 3."),
            (b"\xEF\xBB\xBFa\xFF", "UTF-8 at byte offset 4."),
            (b"\xFF\xFEa\0\x00\xD8b\0", "UTF-16LE at byte offset 4."),
            (b"\xFE\xFF\0a\0", "UTF-16BE at byte offset 4."),
            (b"\xFF\xFE\0\0a\0\0\0", "UTF-32"),
            (b"a\0b\0", "without a byte order mark"),
        ];
        for (bytes, expected) in cases {
            let message = reader(bytes).read_all().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_bad_line_spares_the_others() {
        let fault = "text: the text is not valid UTF-8 at byte offset 5. Save it as UTF-8";
        assert_eq!(lines(b"a\ncaf\xE9\nb"), ["a", fault, "b"]);
    }
}
