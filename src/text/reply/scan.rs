//! Looks for markers in text that may not be complete.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Seen {
    Marker(&'static str),
    /// The text ends within what could be a marker.
    Undecided,
    Nothing,
}

/// Which marker `text` starts with. Of two that both could fit, the earlier in the list wins.
pub(super) fn at_start(text: &[u8], markers: &[&'static str], is_last: bool) -> Seen {
    for marker in markers {
        if text.starts_with(marker.as_bytes()) {
            return Seen::Marker(marker);
        }
        if !is_last && marker.as_bytes().starts_with(text) {
            return Seen::Undecided;
        }
    }
    Seen::Nothing
}

/// How much of `text` is certainly free of markers, and what follows that.
pub(super) fn find(text: &str, markers: &[&'static str], is_last: bool) -> (usize, Seen) {
    let mut positions = (0..text.len()).map(|at| (at, at_start(&text.as_bytes()[at..], markers, is_last)));
    positions.find(|&(_, seen)| seen != Seen::Nothing).unwrap_or((text.len(), Seen::Nothing))
}

/// How the end of a call is told.
#[derive(Clone, Copy)]
pub(super) struct Delimiters {
    /// Between these, nothing ends the call.
    pub quotes: [&'static str; 2],
    /// Brackets whose closing ends the call, or else nothing.
    pub brackets: &'static [u8],
    pub closers: &'static [&'static str],
}

/// Finds the end of a call, looking at each byte once however often it is asked.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Extent {
    scanned: usize,
    depth: usize,
    is_quoted: bool,
    is_escaped: bool,
    pub is_interrupted: bool,
}

impl Extent {
    /// The part of `body` that holds no piece of a marker that is still to come.
    pub fn scanned<'a>(&self, body: &'a str) -> &'a str {
        &body[..body.floor_char_boundary(self.scanned)]
    }

    /// The length of the call that `body` starts with, its closer included. It ends before `interruption`.
    pub fn end(
        &mut self,
        body: &str,
        delimiters: Delimiters,
        interruption: Option<&'static str>,
        is_last: bool,
    ) -> Option<usize> {
        while let Some(rest @ &[byte, ..]) = body.as_bytes().get(self.scanned..) {
            match at_start(rest, interruption.as_slice(), is_last) {
                Seen::Marker(_) => {
                    self.is_interrupted = true;
                    return Some(self.scanned);
                }
                Seen::Undecided => return None,
                Seen::Nothing => {}
            }
            let is_escaped = std::mem::take(&mut self.is_escaped);
            let quote = delimiters.quotes[usize::from(self.is_quoted)];
            let closers = if self.is_quoted { &[] } else { delimiters.closers };
            match (at_start(rest, &[quote], is_last), at_start(rest, closers, is_last)) {
                _ if is_escaped => self.scanned += 1,
                (Seen::Marker(quote), _) => {
                    self.is_quoted = !self.is_quoted;
                    self.scanned += quote.len();
                }
                (_, Seen::Marker(closer)) => return Some(self.scanned + closer.len()),
                (Seen::Undecided, _) | (_, Seen::Undecided) => return None,
                _ if self.is_quoted => {
                    self.is_escaped = byte == b'\\' && quote == "\"";
                    self.scanned += 1;
                }
                _ => {
                    self.scanned += 1;
                    match delimiters.brackets.iter().position(|&bracket| bracket == byte) {
                        Some(0) => self.depth += 1,
                        Some(_) if self.depth <= 1 => return Some(self.scanned),
                        Some(_) => self.depth -= 1,
                        None => {}
                    }
                }
            }
        }
        None
    }
}
