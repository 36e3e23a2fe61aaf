//! A pattern for the texts that another does not match: its automaton, turned over and written out again.

use std::collections::BTreeMap;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::util::start;

use super::pattern::literal;

const MAX_STATES: usize = 128;
const MAX_BYTES: usize = 8192;
/// It stands for every character beyond ASCII.
const OTHER: char = 'é';

/// From one state to another, with the texts that lead there.
type Edges = BTreeMap<(usize, usize), String>;
const START: usize = MAX_STATES;
const END: usize = MAX_STATES + 1;

/// `None` if it would be too large, or if `pattern` tells the characters beyond ASCII apart.
pub(super) fn of(pattern: &str) -> Option<String> {
    let has = |parts: &[&str]| parts.iter().any(|part| pattern.contains(part));
    if pattern.len() > MAX_BYTES || !pattern.is_ascii() || has(&[r"\p", r"\P", r"\u", r"\x{", "(?i"]) {
        return None;
    }
    // Some of them are white space, and those are then left out.
    let others = if has(&[r"\s", r"\S"]) { r"[^\x00-\x7f\s\x{feff}]" } else { r"[^\x00-\x7f]" };
    let (states, mut edges) = unmatched(pattern, others)?;
    // The latest first, which keeps the branches of a tree together.
    (0..states).rev().try_for_each(|state| eliminate(state, &mut edges))?;
    Some(edges.remove(&(START, END)).map_or(r"[^\x00-\x{10ffff}]".into(), |texts| format!("^(?:{texts})$")))
}

/// The states that a text passes through while it holds no match, and the edges between them.
fn unmatched(pattern: &str, others: &str) -> Option<(usize, Edges)> {
    // Clearing the cache would renumber the states.
    let config = DFA::config().minimum_cache_clear_count(Some(0));
    let dfa = DFA::builder().configure(config).build(pattern).ok()?;
    let cache = &mut dfa.create_cache();
    let mut states = vec![dfa.start_state(cache, &start::Config::new()).ok()?];
    let mut edges = Edges::from([((START, 0), String::new())]);
    let mut from = 0;
    while let Some(&state) = states.get(from) {
        if !dfa.next_eoi_state(cache, state).ok()?.is_match() {
            edges.insert((from, END), String::new());
        }
        let mut letters = BTreeMap::<usize, Vec<char>>::new();
        'letters: for letter in ('\0'..='\x7f').chain([OTHER]) {
            let mut next = state;
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                next = dfa.next_state(cache, next, byte).ok()?;
                if next.is_match() {
                    continue 'letters;
                }
            }
            let to = states.iter().position(|&known| known == next).unwrap_or(states.len());
            states.extend((to == states.len()).then_some(next));
            letters.entry(to).or_default().push(letter);
        }
        edges.extend(letters.into_iter().map(|(to, letters)| ((from, to), class(&letters, others))));
        from += 1;
        if states.len() > MAX_STATES {
            return None;
        }
    }
    Some((states.len(), edges))
}

fn class(letters: &[char], others: &str) -> String {
    let run = |run: &[char]| match run {
        [OTHER] => others.into(),
        [first, .., last] => format!("{}-{}", literal(*first), literal(*last)),
        _ => literal(run[0]),
    };
    format!(
        "[{}]",
        letters.chunk_by(|letter, next| *letter as u32 + 1 == *next as u32).map(run).collect::<String>()
    )
}

/// Replaces every way through `state` with an edge around it.
fn eliminate(state: usize, edges: &mut Edges) -> Option<()> {
    let again = edges.remove(&(state, state)).map_or(String::new(), |texts| format!("(?:{texts})*"));
    let (entering, leaving): (Vec<_>, Vec<_>) = edges
        .extract_if(.., |&(from, to), _| from == state || to == state)
        .partition(|((_, to), _)| *to == state);
    for ((from, _), before) in &entering {
        for ((_, to), after) in &leaving {
            let through = format!("{before}{again}{after}");
            let texts = edges
                .remove(&(*from, *to))
                .map_or(through.clone(), |direct| format!("(?:{direct}|{through})"));
            if texts.len() > MAX_BYTES {
                return None;
            }
            edges.insert((*from, *to), texts);
        }
    }
    Some(())
}
