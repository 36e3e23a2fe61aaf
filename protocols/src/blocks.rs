//! A reply as a list of blocks, one open at a time, which is how the Responses and Messages APIs see it.

use sconce::ToolCall;

use crate::reply::{Reply, Scored, Token};

#[derive(PartialEq)]
pub enum BlockKind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

pub struct Block {
    pub kind: BlockKind,
    /// For a call, its arguments.
    pub text: String,
    /// The tokens behind a block of text.
    pub tokens: Vec<Scored>,
    pub is_whole_call: bool,
}

/// What happened to the block with this index.
pub enum Change {
    Opened(usize),
    Grew { index: usize, text: String, tokens: Vec<Scored> },
    Closed(usize),
}

#[derive(Default)]
pub struct Blocks {
    pub list: Vec<Block>,
    is_open: bool,
    /// Tokens that gave nothing yet, such as the first bytes of a character.
    silent: Vec<Scored>,
}

impl Blocks {
    pub fn of(reply: &Reply) -> Self {
        let mut blocks = Self::default();
        for token in &reply.tokens {
            blocks.add(token, &token.calls);
        }
        blocks.finish();
        blocks
    }

    /// For a stream, which gets a call as it is written.
    pub fn push(&mut self, token: &Token) -> Vec<Change> {
        self.add(token, &token.call_fragments)
    }

    fn add(&mut self, token: &Token, calls: &[ToolCall]) -> Vec<Change> {
        let mut changes = vec![];
        self.silent.push(token.scored.clone());
        if !token.reasoning.is_empty() {
            self.append(BlockKind::Reasoning, &token.reasoning, vec![], &mut changes);
        }
        if !token.text.is_empty() {
            let tokens = std::mem::take(&mut self.silent);
            self.append(BlockKind::Text, &token.text, tokens, &mut changes);
        }
        let kind = |call: &ToolCall| BlockKind::Call { id: call.id.clone(), name: call.name.clone() };
        for call in calls {
            self.append(kind(call), &call.arguments, vec![], &mut changes);
        }
        for call in &token.calls {
            if let Some(block) = self.list.iter_mut().rfind(|block| block.kind == kind(call)) {
                block.is_whole_call = true;
            }
        }
        if self.list.last().is_some_and(|block| block.is_whole_call) {
            changes.extend(self.close());
        }
        if !changes.is_empty() {
            self.silent.clear();
        }
        changes
    }

    /// Clients take the first block without looking, so an empty reply gets an empty one.
    pub fn finish(&mut self) -> Vec<Change> {
        let mut changes = vec![];
        if self.list.is_empty() {
            self.append(BlockKind::Text, "", vec![], &mut changes);
        }
        changes.extend(self.close());
        changes
    }

    fn close(&mut self) -> Option<Change> {
        std::mem::take(&mut self.is_open).then(|| Change::Closed(self.list.len() - 1))
    }

    fn append(&mut self, kind: BlockKind, text: &str, tokens: Vec<Scored>, changes: &mut Vec<Change>) {
        if !self.is_open || self.list.last().is_none_or(|block| block.kind != kind) {
            changes.extend(self.close());
            changes.push(Change::Opened(self.list.len()));
            self.list.push(Block { kind, text: String::new(), tokens: vec![], is_whole_call: false });
            self.is_open = true;
        }
        let index = self.list.len() - 1;
        self.list[index].text += text;
        self.list[index].tokens.extend_from_slice(&tokens);
        changes.push(Change::Grew { index, text: text.into(), tokens });
    }
}
