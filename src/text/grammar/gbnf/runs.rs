//! Lets the lexer take runs of characters, such as a string's, wherever that cannot change the language.
//!
//! With a terminal for each character, nearly every token of the vocabulary goes through the parser there.

use std::collections::HashSet;

use super::{Expression, Set};

/// A class this large admits a good part of a vocabulary.
const WIDE: u32 = 26;
/// Beyond this many pairs of states, the grammar is left as it is.
const MAX_PAIRS: usize = 1 << 20;

pub(super) fn introduce(rules: &mut [Expression]) {
    let original = rules.to_vec();
    rules.iter_mut().for_each(|rule| propose(rule, &original));
    let contested = Automaton::new(rules).contested();
    for rule in rules {
        withdraw(rule, &|run| contested.as_ref().is_none_or(|contested| contested.contains(&run)));
    }
}

/// `(a | b)*` is `(a+ | b)*`.
fn propose(expression: &mut Expression, rules: &[Expression]) {
    match expression {
        Expression::Sequence(parts) | Expression::Choice(parts) => {
            parts.iter_mut().for_each(|part| propose(part, rules));
        }
        Expression::Repeat(part, 0 | 1, None) => {
            propose(part, rules);
            let body = if let Expression::Rule(index) = **part { &rules[index] } else { &**part };
            let options = options(body);
            let as_run = |option: &Expression| match option {
                Expression::Character(set) if size(set) >= WIDE => Some(Expression::Run(set.clone())),
                _ => None,
            };
            if options.len() <= 16 && options.iter().any(|option| as_run(option).is_some()) {
                let options = options.iter().map(|option| as_run(option).unwrap_or_else(|| option.clone()));
                **part = Expression::Choice(options.collect());
            }
        }
        Expression::Repeat(part, ..) => propose(part, rules),
        _ => {}
    }
}

fn options(expression: &Expression) -> &[Expression] {
    if let Expression::Choice(options) = expression { options } else { std::slice::from_ref(expression) }
}

fn size(set: &Set) -> u32 {
    set.iter().fold(0, |sum, range| sum.saturating_add(range.end() - range.start() + 1))
}

fn withdraw(expression: &mut Expression, is_contested: &impl Fn(*const Set) -> bool) {
    match expression {
        Expression::Run(set) if is_contested(set) => *expression = Expression::Character(std::mem::take(set)),
        Expression::Sequence(parts) | Expression::Choice(parts) => {
            parts.iter_mut().for_each(|part| withdraw(part, is_contested));
        }
        Expression::Repeat(part, ..) => withdraw(part, is_contested),
        _ => {}
    }
}

/// Accepts all that the grammar does, and more: a rule may return to any of its callers, and counts are ignored.
struct Automaton<'a> {
    /// Rule `n` goes from state `2n` to `2n + 1`.
    states: Vec<State<'a>>,
}

#[derive(Default)]
struct State<'a> {
    /// What leads to `next`, if anything must be read.
    reads: Option<&'a Expression>,
    next: Vec<usize>,
}

impl<'a> Automaton<'a> {
    fn new(rules: &'a [Expression]) -> Self {
        let mut automaton = Self { states: (0..2 * rules.len()).map(|_| State::default()).collect() };
        for (index, rule) in rules.iter().enumerate() {
            let start = automaton.add(rule, 2 * index + 1);
            automaton.states[2 * index].next.push(start);
        }
        automaton
    }

    /// The state from which `expression` leads to `end`.
    fn add(&mut self, expression: &'a Expression, end: usize) -> usize {
        let start = self.states.len();
        self.states.push(State::default());
        self.states[start].next = match expression {
            Expression::Rule(index) => {
                self.states[2 * index + 1].next.push(end);
                vec![2 * index]
            }
            Expression::Sequence(parts) => {
                vec![parts.iter().rev().fold(end, |end, part| self.add(part, end))]
            }
            Expression::Choice(parts) => parts.iter().map(|part| self.add(part, end)).collect(),
            Expression::Repeat(part, _, Some(1)) => vec![self.add(part, end), end],
            Expression::Repeat(part, ..) => self.add_loop(part, end),
            terminal => {
                self.states[start].reads = Some(terminal);
                vec![end]
            }
        };
        start
    }

    /// A run gets another state for the first time round, so that it is seen to contest itself in `word word`.
    fn add_loop(&mut self, body: &'a Expression, end: usize) -> Vec<usize> {
        let again = self.states.len();
        self.states.push(State { reads: None, next: vec![end] });
        let mut first = vec![end];
        for option in options(body) {
            let start = self.add(option, again);
            self.states[again].next.push(start);
            first.push(if matches!(option, Expression::Run(_)) { self.add(option, again) } else { start });
        }
        first
    }

    /// The runs that, after some text, could take a character that another terminal also could.
    fn contested(&self) -> Option<HashSet<*const Set>> {
        let mut contested = HashSet::new();
        let mut seen = HashSet::new();
        let mut unseen = vec![(0, 0)];
        while let Some((first, second)) = unseen.pop() {
            if !seen.insert((first, second)) {
                continue;
            }
            if seen.len() > MAX_PAIRS {
                return None;
            }
            let one = &self.states[first];
            let other = &self.states[second];
            match (one.reads, other.reads) {
                (None, _) => unseen.extend(one.next.iter().map(|&next| (next, second))),
                (_, None) => unseen.extend(other.next.iter().map(|&next| (first, next))),
                (Some(Expression::Token(_)), _) | (_, Some(Expression::Token(_))) => return None,
                (Some(left), Some(right)) if overlap(left, right) => {
                    if let (Expression::Run(set), true) = (left, first != second) {
                        contested.insert(std::ptr::from_ref(set));
                    }
                    unseen.push((one.next[0], other.next[0]));
                }
                _ => {}
            }
        }
        Some(contested)
    }
}

fn overlap(left: &Expression, right: &Expression) -> bool {
    use Expression::{Character, Run};
    let (Character(left) | Run(left), Character(right) | Run(right)) = (left, right) else { return true };
    left.iter().any(|one| right.iter().any(|other| one.start() <= other.end() && other.start() <= one.end()))
}
