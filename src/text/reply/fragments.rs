//! Gives calls their ids, and cuts their arguments into the parts that are new.

use super::calls::Call;
use crate::random;
use crate::text::ToolCall;

/// A call that has begun is read again from its start, so only once it has grown by one part in so many.
const PARTS: usize = 256;

pub(super) struct Fragments {
    seed: u64,
    /// The calls and the bytes of content so far. Ids come from it, so they do not depend on how the text is cut.
    position: u64,
    /// The call that is being written, with as much of its arguments as has been given out.
    begun: Option<ToolCall>,
    /// Its length when it was last read.
    read_bytes: usize,
}

impl Fragments {
    pub fn new(seed: u64) -> Self {
        Self { seed, position: 0, begun: None, read_bytes: 0 }
    }

    /// Whether a call of this length is worth reading again.
    pub fn is_due(&mut self, bytes: usize) -> bool {
        let is_due = bytes.abs_diff(self.read_bytes) >= bytes / PARTS;
        if is_due {
            self.read_bytes = bytes;
        }
        is_due
    }

    /// What is new in `call`, whose arguments may be incomplete.
    pub fn advance(&mut self, call: Call) -> Option<ToolCall> {
        let goes_on =
            |begun: &ToolCall| begun.name == call.name && call.arguments.starts_with(&begun.arguments);
        // A key that comes twice takes back what was sent.
        if self.begun.take_if(|begun| !goes_on(begun)).is_some() {
            self.position += 1;
        }
        let begun = self.begun.take().unwrap_or_else(|| ToolCall::new(self.id(), call.name, ""));
        let fragment = ToolCall::new(&begun.id, &begun.name, &call.arguments[begun.arguments.len()..]);
        self.begun = Some(ToolCall { arguments: call.arguments, ..begun });
        Some(fragment).filter(|fragment| !fragment.arguments.is_empty())
    }

    /// Adds the rest of a complete call to `fragments`, and gives all of it.
    pub fn finish(&mut self, call: Call, fragments: &mut Vec<ToolCall>) -> ToolCall {
        fragments.extend(self.advance(call));
        self.position += 1;
        self.begun.take().expect("it has just advanced")
    }

    /// The call that has begun, if any, is none after all.
    pub fn add_content(&mut self, text: &str) {
        self.position += text.len() as u64;
        self.begun = None;
    }

    /// Nine letters or digits, as Mistral's templates demand.
    fn id(&self) -> String {
        const LETTERS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        let bits = random::draw(self.seed, self.position);
        (0..9).map(|place| char::from(LETTERS[(bits / 62u64.pow(place) % 62) as usize])).collect()
    }
}
