//! The two ways in which a vocabulary spells bytes.

use super::vocabulary::Kind;

/// SentencePiece's stand-in for a space.
pub(super) const SPACE_MARK: &str = "▁";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alphabet {
    /// GPT-2's: one printable character for each byte.
    ByteLevel,
    /// Text as it is, with `▁` for a space and tokens like `<0xE6>` for single bytes.
    SentencePiece,
}

impl Alphabet {
    /// Appends the bytes that a token stands for.
    pub fn decode(self, token: &str, kind: Kind, bytes: &mut Vec<u8>) {
        match (self, kind) {
            (_, Kind::Unused) => {}
            (_, Kind::Control) | (Self::ByteLevel, Kind::UserDefined) => bytes.extend(token.bytes()),
            (Self::ByteLevel, Kind::Normal) if token.chars().all(|letter| byte_of(letter).is_some()) => {
                bytes.extend(token.chars().filter_map(byte_of));
            }
            (Self::ByteLevel, Kind::Normal) => bytes.extend(token.bytes()),
            (Self::SentencePiece, _) => match fallback_byte(token) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(token.replace(SPACE_MARK, " ").bytes()),
            },
        }
    }
}

pub(super) fn fallback_token(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}

fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Spells `text` in the byte-level alphabet: printable Latin-1 stands for itself, and the other
/// bytes take the characters from U+0100 on, in order.
pub(super) fn to_byte_level(text: &str) -> String {
    let code = |byte: u8| match u32::from(byte) {
        byte @ 0..=0x20 => byte + 0x100,
        byte @ 0x7F..=0xA0 => byte - 0x7F + 0x121,
        0xAD => 0x143,
        printable => printable,
    };
    text.bytes().map(code).filter_map(char::from_u32).collect()
}

fn byte_of(letter: char) -> Option<u8> {
    match u32::from(letter) {
        printable @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => Some(printable as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        _ => None,
    }
}
