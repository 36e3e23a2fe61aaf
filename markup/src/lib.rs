//! Turns a model's Markdown into the tree that Sconce's chat page draws. It has no stable API.
//!
//! Models write sums, names and paths without escaping them, so whatever is doubtful stays as it was written.

mod code;
mod emphasis;
mod formulas;
mod links;
mod mask;
mod math;
mod node;
mod settle;
mod tree;

use serde::Serialize;

use self::mask::Masked;
use self::node::Node;

/// The longest text that is parsed, in bytes.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// As `Parsed` in `server/page/transport.d.ts`, which says what the fields mean.
#[derive(Serialize)]
struct Parsed {
    blocks: Vec<Block>,
    settled: Settled,
    fence: Option<Fence>,
}

/// A top-level block, or one item of a top-level list.
#[derive(Serialize)]
struct Block {
    node: Node,
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<&'static str>,
    #[serde(skip)]
    source: std::ops::Range<usize>,
}

#[derive(Serialize)]
struct Settled {
    blocks: usize,
    /// In UTF-16 units, as JavaScript counts.
    length: usize,
}

/// Of a code block that is open where the text ends.
#[derive(Serialize)]
struct Fence {
    mark: String,
    indent: usize,
}

/// The tree of `text` as JSON, or nothing if it is longer than [`MAX_TEXT_BYTES`] or no thread can be started.
pub fn to_json(text: &str) -> Option<String> {
    if text.len() > MAX_TEXT_BYTES {
        return None;
    }
    let masked = Masked::new(text);
    let build = || tree::build(text, &masked);
    // WebAssembly has no threads, and is linked with a large stack.
    let (blocks, fence) = if masked.formulas.closed.is_empty() || cfg!(target_family = "wasm") {
        build()
    } else {
        let thread = std::thread::Builder::new().stack_size(math::STACK_BYTES);
        std::thread::scope(|scope| thread.spawn_scoped(scope, build).ok()?.join().ok())?
    };
    let settled = settle::settled(text, &blocks, masked.formulas.unclosed, fence.is_some());
    serde_json::to_string(&Parsed { blocks, settled, fence }).ok()
}

fn line_start(text: &str, at: usize) -> usize {
    text.as_bytes()[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1)
}
