//! Every token's text and kind, packed so that 262,144 of them take a few MiB.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::error::{Result, ensure};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A piece of words, spelled in the vocabulary's alphabet.
    Normal,
    /// Visible text that is matched whole, such as `<think>`.
    UserDefined,
    /// Structure rather than text, such as `<|im_end|>`.
    Control,
    /// Padding that no text encodes to.
    Unused,
}

pub(super) struct Vocabulary {
    texts: Texts,
    kinds: Vec<Kind>,
    ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
    longest: usize,
}

struct Texts {
    joined: String,
    /// Token `id` spans `bounds[id]..bounds[id + 1]`.
    bounds: Vec<u32>,
}

impl Texts {
    fn get(&self, id: u32) -> &str {
        &self.joined[self.bounds[id as usize] as usize..self.bounds[id as usize + 1] as usize]
    }
}

impl Vocabulary {
    /// Takes the tokens in the order of their ids. Of equal texts, look-ups find the first.
    pub fn new<'a>(tokens: impl ExactSizeIterator<Item = (&'a str, Kind)>) -> Result<Self> {
        let count = tokens.len();
        ensure!(count > 0, InvalidModel, "the model's vocabulary is empty. Download or convert it again");
        let mut texts = Texts { joined: String::new(), bounds: vec![0] };
        let mut kinds = Vec::with_capacity(count);
        let mut ids = HashTable::with_capacity(count);
        let hasher = DefaultHashBuilder::default();
        for (id, (text, kind)) in (0..).zip(tokens) {
            ensure!(
                texts.joined.len() + text.len() < 1 << 30,
                InvalidModel,
                "the model's vocabulary holds over 1 GiB of text. Download or convert it again"
            );
            texts.joined.push_str(text);
            texts.bounds.push(texts.joined.len() as u32);
            kinds.push(kind);
            let rehash = |&other: &u32| hasher.hash_one(texts.get(other));
            ids.entry(hasher.hash_one(text), |&other| texts.get(other) == text, rehash).or_insert(id);
        }
        let longest = texts.bounds.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0) as usize;
        Ok(Self { texts, kinds, ids, hasher, longest })
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// The bytes of the longest token.
    pub fn longest(&self) -> usize {
        self.longest
    }

    pub fn get(&self, id: u32) -> Option<(&str, Kind)> {
        self.kinds.get(id as usize).map(|&kind| (self.texts.get(id), kind))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &str, Kind)> {
        (0..).zip(&self.kinds).map(|(id, &kind)| (id, self.texts.get(id), kind))
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(text), |&id| self.texts.get(id) == text).copied()
    }

    /// The id of `text` if plain text may encode to it, which rules out control tokens.
    pub fn plain_id(&self, text: &str) -> Option<u32> {
        self.id(text).filter(|&id| matches!(self.kinds[id as usize], Kind::Normal | Kind::UserDefined))
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.kinds.get(id as usize) == Some(&Kind::Control)
    }

    pub fn make_control(&mut self, text: &str) {
        if let Some(id) = self.id(text) {
            self.make_control_id(id);
        }
    }

    pub fn make_control_id(&mut self, id: u32) {
        self.kinds[id as usize] = Kind::Control;
    }
}
