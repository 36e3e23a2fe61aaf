//! Holds a reply to a constraint and to its `tool_choice`, through llguidance.

mod arguments;
pub(super) mod budget;
mod calls;
mod elements;
mod gbnf;
mod lark;
mod patterns;
mod quoted;
mod reply;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, panic, thread};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use super::reply::ReplyFormat;
use super::{Constraint, Tokenizer};
use crate::error::{Error, Result, error};

/// llguidance recurses over rules and references. Only the part that it reaches takes memory.
const STACK_BYTES: usize = 64 << 20;

/// Where a reply stands in its grammar.
pub(crate) struct Grammar {
    matcher: Matcher,
    vocabulary_size: usize,
    end_tokens: Vec<u32>,
    /// Markers that are single tokens, with the shorter tokens that they start with.
    markers: Vec<(u32, Vec<u32>)>,
    /// The tokens of other markers, which are plain text and start as one of those does.
    plain_markers: Vec<Vec<u32>>,
}

/// The tokens that may come next. There is at least one.
pub(crate) struct Mask(SimpleVob);

impl Mask {
    /// A bit for each token.
    pub fn words(&self) -> &[u32] {
        self.0.as_slice()
    }

    pub fn allows(&self, token: u32) -> bool {
        (token as usize) < self.0.len() && self.0.is_allowed(token)
    }
}

impl Grammar {
    /// The keywords of the tools' schemas that calls are not held to, where they are held to the rest.
    pub fn unenforced_in_tools(
        format: &ReplyFormat,
        constraint: Option<&Constraint>,
    ) -> Result<BTreeSet<&'static str>> {
        if format.calls().is_none() || !Self::is_needed(format, constraint) {
            return Ok(BTreeSet::new());
        }
        budget::check(format, constraint)?;
        on_a_deep_stack(|| {
            Ok(reply::callable(format)?.into_iter().flat_map(|(_, lowered)| lowered.unenforced).collect())
        })
    }

    pub fn unenforced_in(constraint: &Constraint) -> Result<BTreeSet<&'static str>> {
        let Constraint::JsonSchema(schema) = constraint else { return Ok(BTreeSet::new()) };
        budget::check(&ReplyFormat::default(), Some(constraint))?;
        on_a_deep_stack(|| Ok(super::schema::lower(schema)?.unenforced))
    }

    pub fn is_needed(format: &ReplyFormat, constraint: Option<&Constraint>) -> bool {
        !reply::is_free(format, constraint)
    }

    /// `None` if the reply is free.
    pub fn new(
        tokenizer: &Tokenizer,
        vocabulary_size: usize,
        end_tokens: &[u32],
        format: &ReplyFormat,
        constraint: Option<&Constraint>,
    ) -> Result<Option<Self>> {
        if !Self::is_needed(format, constraint) {
            return Ok(None);
        }
        on_a_deep_stack(|| Self::compile(tokenizer, vocabulary_size, end_tokens, format, constraint))
    }

    fn compile(
        tokenizer: &Tokenizer,
        vocabulary_size: usize,
        end_tokens: &[u32],
        format: &ReplyFormat,
        constraint: Option<&Constraint>,
    ) -> Result<Option<Self>> {
        budget::check(format, constraint)?;
        let subject = match constraint {
            None => "a tool's schema",
            Some(_) if format.calls().is_some() => "the constraint or a tool's schema",
            Some(Constraint::JsonSchema(_)) => "the JSON schema",
            Some(Constraint::Regex(_)) => "the regular expression",
            Some(Constraint::Gbnf(_)) => "the grammar",
        };
        let Some(source) = reply::grammar(tokenizer, format, constraint)? else { return Ok(None) };
        let markers = format.syntax.marker_tokens(tokenizer);
        let factory = tokenizer.grammars.get(tokenizer, &markers)?;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(source)).map_err(|cause| {
            error!(InvalidRequest, "{subject} cannot be enforced: {}. Correct or simplify it", summary(cause))
        })?;
        let matcher = Matcher::new(Ok(parser));

        let with_prefixes = |&id: &u32| {
            let mut prefixes = factory.tok_env().tok_trie().all_prefixes(&tokenizer.token_bytes(id));
            prefixes.retain(|&prefix| prefix != id);
            (id, prefixes)
        };
        let first_bytes =
            BTreeSet::from_iter(markers.iter().filter_map(|&id| tokenizer.token_bytes(id).first().copied()));
        let mut plain_markers = BTreeSet::new();
        for text in format.syntax.plain_markers(tokenizer) {
            let starts = (0..text.len()).filter(|&at| first_bytes.contains(&text.as_bytes()[at]));
            plain_markers.extend(
                starts.map(|at| factory.tok_env().tok_trie().greedy_tokenize(&text.as_bytes()[at..])),
            );
        }
        let grammar = Self {
            plain_markers: plain_markers.into_iter().collect(),
            matcher,
            vocabulary_size,
            end_tokens: end_tokens.to_vec(),
            // A constraint's content may start as a marker does.
            markers: markers.iter().filter(|_| constraint.is_none()).map(with_prefixes).collect(),
        };
        Ok(Some(grammar))
    }

    /// A thread that is fit to work on grammars.
    pub fn thread() -> thread::Builder {
        thread::Builder::new().name("sconce-grammar".into()).stack_size(STACK_BYTES)
    }

    pub fn no_thread(cause: io::Error) -> Error {
        error!(
            OutOfMemory,
            "the system refused a thread for the constraint ({cause}). Raise its limits, or try again"
        )
    }

    /// [`Self::allowed`], for a caller that is not on a [`Self::thread`].
    pub fn first_mask(&mut self) -> Result<Option<Mask>> {
        on_a_deep_stack(|| self.allowed())
    }

    /// A copy that goes its own way from here, without compiling again.
    pub fn fork(&self) -> Self {
        Self {
            matcher: self.matcher.deep_clone(),
            vocabulary_size: self.vocabulary_size,
            end_tokens: self.end_tokens.clone(),
            markers: self.markers.clone(),
            plain_markers: self.plain_markers.clone(),
        }
    }

    /// `None` would allow anything.
    pub fn allowed(&mut self) -> Result<Option<Mask>> {
        let may_end = self.matcher.is_accepting().map_err(too_complex)?;
        let found = self.matcher.compute_mask_or_eos().map_err(|cause| {
            if cause.to_string().starts_with("NoExtension") { dead_end() } else { too_complex(cause) }
        })?;
        let mut mask = Mask(SimpleVob::alloc(self.vocabulary_size));
        // The trie's last token is its own end token, which the model lacks.
        let shared = self.vocabulary_size.min(self.trie_size()? - 1);
        found.iter_set_entries(|token| {
            if token < shared {
                mask.0.set(token, true);
            }
        });
        let ends = self.end_tokens.iter().map(|&token| token as usize);
        ends.filter(|&token| token < self.vocabulary_size).for_each(|token| mask.0.set(token, may_end));
        self.keep_markers_whole(&mut mask)?;
        if mask.0.is_zero() { Err(dead_end()) } else { Ok(Some(mask)) }
    }

    fn trie_size(&self) -> Result<usize> {
        Ok(self.matcher.tok_env().map_err(too_complex)?.tok_trie().vocab_size())
    }

    /// Where only a marker may follow, a model that wanted text would spell it in pieces, and lose its way.
    fn keep_markers_whole(&mut self, mask: &mut Mask) -> Result<()> {
        let allowed = || self.markers.iter().filter(|(marker, _)| mask.allows(*marker));
        let pieces = BTreeSet::from_iter(allowed().flat_map(|(_, prefixes)| prefixes).copied());
        let tokens = self.matcher.tok_env().map_err(too_complex)?;
        let is_expected = |token: u32| {
            let is_marker = || allowed().any(|(marker, _)| *marker == token);
            let is_space = || tokens.tok_trie().token(token).first().is_some_and(u8::is_ascii_whitespace);
            pieces.contains(&token) || self.end_tokens.contains(&token) || is_marker() || is_space()
        };
        if pieces.is_empty() || !mask.0.iter().all(is_expected) {
            return Ok(());
        }
        for marker in &self.plain_markers {
            if self.matcher.validate_tokens(marker).map_err(too_complex)? == marker.len() {
                return Ok(());
            }
        }
        pieces.into_iter().for_each(|piece| mask.0.disallow_token(piece));
        Ok(())
    }

    pub fn accept(&mut self, token: u32) -> Result<()> {
        if self.end_tokens.contains(&token) {
            return Ok(());
        }
        self.matcher.consume_token(token).map_err(too_complex)
    }
}

/// So that what compiles does not depend on the caller's thread. wasm has no other.
fn on_a_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if cfg!(target_family = "wasm") {
        return work();
    }
    thread::scope(|scope| {
        let thread = Grammar::thread().spawn_scoped(scope, work).map_err(Grammar::no_thread)?;
        thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// A vocabulary's tries, by the control tokens that each spells out. There is at most one for each of a model's
/// templates, and one for raw text.
#[derive(Default)]
pub(super) struct Factories(Mutex<BTreeMap<Vec<u32>, Arc<ParserFactory>>>);

impl Factories {
    fn get(&self, tokenizer: &Tokenizer, markers: &[u32]) -> Result<Arc<ParserFactory>> {
        let controls = Vec::from_iter(markers.iter().copied().filter(|&id| !tokenizer.is_text(id)));
        let mut factories = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(factory) = factories.get(&controls) {
            return Ok(factory.clone());
        }
        let factory = Arc::new(factory(tokenizer, &controls)?);
        factories.insert(controls, factory.clone());
        Ok(factory)
    }
}

/// `markers` are text here although they are control tokens, so that one grammar fits both kinds of model.
fn factory(tokenizer: &Tokenizer, markers: &[u32]) -> Result<ParserFactory> {
    let special = |name: &[u8]| [&[TokTrie::SPECIAL_TOKEN_MARKER], name].concat();
    let word = |id: u32| match tokenizer.token_bytes(id) {
        bytes if bytes.first() == Some(&TokTrie::SPECIAL_TOKEN_MARKER) => Vec::new(),
        bytes if tokenizer.is_text(id) || markers.contains(&id) => bytes,
        _ => special(format!("<{id}>").as_bytes()),
    };
    let mut words: Vec<Vec<u8>> = (0..tokenizer.vocabulary.len() as u32).map(word).collect();
    // llguidance's own end token only has to exist: which tokens end a reply is not the tokenizer's to say.
    words.push(special(b"<end>"));
    let info = TokRxInfo::new(words.len() as u32, words.len() as u32 - 1);
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(TokTrie::from(&info, &words)));
    let mut factory = ParserFactory::new_simple(&tokens).map_err(|cause| {
        error!(
            Unsupported,
            "this model's vocabulary does not work with constraints ({cause}). Leave them out"
        )
    })?;
    let limits = factory.quiet().limits_mut();
    // Verbose errors quote the reply, and errors are logged.
    limits.verbose_errors = false;
    // The budget of one mask. A recursive GBNF grammar is parsed a character at a time.
    limits.max_items_in_row = 20_000;
    limits.step_max_items = 10_000_000;
    Ok(factory)
}

fn dead_end() -> Error {
    error!(InvalidRequest, "no token of the model's can continue the reply within its constraint. Loosen it")
}

fn too_complex(cause: impl Display) -> Error {
    error!(InvalidRequest, "the reply cannot be held to its constraint: {}. Simplify it", summary(cause))
}

/// Without the positions and excerpts, which are of a grammar that the user never saw.
fn summary(cause: impl Display) -> String {
    let text = cause.to_string().replace("<non-verbose/>", "");
    let is_excerpt =
        |line: &str| line.trim_start_matches(|letter: char| letter.is_ascii_digit()).starts_with(" |");
    let lines = text.lines().map(str::trim).filter(|line| !is_excerpt(line) && !line.starts_with(['|', '^']));
    let words = lines.flat_map(|line| {
        let located = line.strip_prefix("at ").and_then(|rest| rest.split_once("): "));
        located.map_or(line, |(_, message)| message).split_whitespace()
    });
    words.collect::<Vec<_>>().join(" ").trim_end_matches('.').chars().take(400).collect()
}
