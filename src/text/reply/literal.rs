//! Reads a value in JSON, in Python's notation or in Gemma's, and writes it as JSON.
//!
//! JSON is copied as it stands, so that no number loses digits.

use serde_json::Value as Json;

use super::scan::{self, Cursor, Decided, MAX_WORD_BYTES};

const KEYWORDS: [(&str, &str); 6] = [
    ("true", "true"),
    ("false", "false"),
    ("null", "null"),
    ("True", "true"),
    ("False", "false"),
    ("None", "null"),
];

#[derive(Debug, Clone, Default)]
pub(super) struct Literal {
    open_brackets: Vec<char>,
    within: Within,
    expects_key: bool,
    has_begun: bool,
    /// How far the text after a marker has been searched for another.
    searched: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Within {
    #[default]
    Nothing,
    Number,
    /// A string with escapes, between these quotes.
    Quotes(char),
    /// One without, between markers.
    Markers,
}

impl Literal {
    /// The JSON of a text that is one value.
    pub fn whole(text: &str) -> Option<(String, Json)> {
        let (mut cursor, mut json) = (Cursor::new(text.trim(), true), String::new());
        let is_whole = Self::default().read(&mut cursor, None, &mut json).ok()? && cursor.rest.is_empty();
        let value = serde_json::from_str(&json).ok().filter(|_| is_whole)?;
        Some((json, value))
    }

    /// Moves `cursor` over what is certain, and adds that to `json`. Gives whether the value came to its end, or else
    /// broke off there. `marker` is Gemma's quote.
    pub fn read(
        &mut self,
        cursor: &mut Cursor<'_>,
        marker: Option<&str>,
        json: &mut String,
    ) -> Decided<bool> {
        loop {
            let letter = cursor.peek()?;
            if self.within == Within::Number && !letter.is_some_and(is_in_number) {
                self.within = Within::Nothing;
            } else {
                let Some(letter) = letter else { return Ok(false) };
                let length = match (self.within, marker) {
                    (Within::Quotes(quote), _) => self.in_quotes(*cursor, letter, quote, json)?,
                    (Within::Markers, Some(marker)) => self.in_markers(*cursor, letter, marker, json)?,
                    _ => self.outside_strings(*cursor, letter, marker, json)?,
                };
                if length == 0 {
                    return Ok(false);
                }
                *cursor = cursor.skip(length);
            }
            if self.has_begun && self.within == Within::Nothing && self.open_brackets.is_empty() {
                return Ok(true);
            }
        }
    }

    /// Like the next two, it gives the bytes that it has read, which are none at a fault.
    fn outside_strings(
        &mut self,
        cursor: Cursor<'_>,
        letter: char,
        marker: Option<&str>,
        json: &mut String,
    ) -> Decided<usize> {
        if letter.is_ascii_whitespace() {
            json.extend(self.has_begun.then_some(letter));
            return Ok(1);
        }
        self.has_begun = true;
        if let Some(marker) = marker
            && cursor.literal(marker)?.is_some()
        {
            self.within = Within::Markers;
            json.push('"');
            return Ok(marker.len());
        }
        match letter {
            '"' | '\'' => self.within = Within::Quotes(letter),
            '}' | ']' => drop(self.open_brackets.pop()),
            '{' | '[' => self.open_brackets.push(letter),
            ',' | ':' => {}
            _ if self.expects_key && marker.is_some() => {
                let key = bare_key(cursor)?;
                *json += &Json::from(key.trim_end()).to_string();
                self.expects_key = false;
                return Ok(key.len());
            }
            _ if is_in_number(letter) => self.within = Within::Number,
            _ => {
                for (keyword, written) in KEYWORDS {
                    if cursor.literal(keyword)?.is_some() {
                        *json += written;
                        return Ok(keyword.len());
                    }
                }
                return Ok(0);
            }
        }
        self.expects_key = matches!(letter, '{' | ',') && self.open_brackets.last() == Some(&'{');
        json.push(if letter == '\'' { '"' } else { letter });
        Ok(1)
    }

    fn in_quotes(
        &mut self,
        cursor: Cursor<'_>,
        letter: char,
        quote: char,
        json: &mut String,
    ) -> Decided<usize> {
        if letter == quote {
            self.within = Within::Nothing;
            json.push('"');
            return Ok(1);
        }
        let escape = if letter == '\\' { cursor.skip(1).peek()? } else { None };
        match escape {
            Some(escape @ ('"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't' | 'u')) => {
                json.extend(['\\', escape]);
                return Ok(2);
            }
            Some('\'') => {
                json.push('\'');
                return Ok(2);
            }
            Some(escape @ ('x' | 'U')) => {
                let count = if escape == 'x' { 2 } else { 8 };
                let digits = cursor.skip(2).run(count, |digit| digit.is_ascii_hexdigit())?;
                let code = u32::from_str_radix(digits, 16).ok().filter(|_| digits.len() == count);
                let Some(coded) = code.and_then(char::from_u32) else { return Ok(0) };
                push_escaped(json, coded.encode_utf8(&mut [0; 4]));
                return Ok(2 + count);
            }
            // As in Python, a backslash that escapes nothing is itself.
            _ => push_escaped(json, &cursor.rest[..letter.len_utf8()]),
        }
        Ok(letter.len_utf8())
    }

    fn in_markers(
        &mut self,
        cursor: Cursor<'_>,
        letter: char,
        marker: &str,
        json: &mut String,
    ) -> Decided<usize> {
        let after = cursor.literal(marker)?;
        let ends = after.map_or(Ok(false), |after| self.may_follow_string(after, marker))?;
        self.searched = 0;
        if ends {
            self.within = Within::Nothing;
            json.push('"');
            return Ok(marker.len());
        }
        push_escaped(json, &cursor.rest[..letter.len_utf8()]);
        Ok(letter.len_utf8())
    }

    /// A marker that anything else follows is a part of the string.
    fn may_follow_string(&mut self, cursor: Cursor<'_>, marker: &str) -> Decided<bool> {
        let cursor = cursor.after_space()?;
        Ok(match (self.open_brackets.last(), cursor.peek()?) {
            (_, Some(':')) => self.expects_key,
            (Some('{'), Some(',')) => {
                let next = cursor.skip(1).after_space()?;
                next.literal(marker)?.is_some() || !bare_key(next)?.is_empty()
            }
            // It would end the call, after which no marker comes before the next call's brace.
            (Some('{'), Some('}')) if self.open_brackets.len() == 1 => {
                let (length, seen) =
                    scan::find(cursor.skip(self.searched), |place| place.any_literal(&["{", marker]));
                self.searched += length;
                let place = cursor.skip(self.searched);
                seen?.map_or(place.peek()?.is_none(), |_| place.rest.starts_with('{'))
            }
            (Some('{'), Some('}')) | (Some('['), Some(',' | ']')) | (_, None) => true,
            _ => false,
        })
    }
}

fn is_in_number(letter: char) -> bool {
    letter.is_ascii_digit() || "+-.eE".contains(letter)
}

/// Empty unless a colon follows.
fn bare_key(cursor: Cursor<'_>) -> Decided<&str> {
    let key = cursor.run(MAX_WORD_BYTES, |letter| !":<{}".contains(letter))?;
    Ok(if cursor.skip(key.len()).peek()? == Some(':') { key } else { "" })
}

/// Adds `text` as the inside of a JSON string.
pub(super) fn push_escaped(json: &mut String, text: &str) {
    let quoted = Json::from(text).to_string();
    *json += &quoted[1..quoted.len() - 1];
}
