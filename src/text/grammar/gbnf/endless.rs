//! Cuts out the alternatives that derive no text, such as a rule that always holds itself. A reply that entered one
//! could never end.

use super::Expression;
use crate::error::{Result, ensure};

pub(super) fn prune(rules: &mut [Expression]) -> Result<()> {
    let mut ends = vec![false; rules.len()];
    // A round settles at least one more link of every chain of rules.
    for _ in 0..super::MAX_DEPTH {
        let before = ends.clone();
        for (index, rule) in rules.iter().enumerate().rev() {
            ends[index] = ends[index] || can_end(rule, &ends);
        }
        if ends == before {
            break;
        }
    }
    ensure!(
        ends[0],
        InvalidRequest,
        "the grammar's `root` can never end, as it always needs a rule that holds itself. Give that rule an \
         alternative without itself"
    );
    rules.iter_mut().for_each(|rule| cut(rule, &ends));
    Ok(())
}

fn can_end(expression: &Expression, ends: &[bool]) -> bool {
    match expression {
        Expression::Character(set) | Expression::Run(set) | Expression::Token(set) => !set.is_empty(),
        Expression::Rule(index) => ends[*index],
        Expression::Sequence(parts) => parts.iter().all(|part| can_end(part, ends)),
        Expression::Choice(parts) => parts.iter().any(|part| can_end(part, ends)),
        Expression::Repeat(part, least, _) => *least == 0 || can_end(part, ends),
    }
}

/// What cannot end is by now either repeated no times or a rule that nothing uses.
fn cut(expression: &mut Expression, ends: &[bool]) {
    if !can_end(expression, ends) {
        *expression = Expression::Sequence(vec![]);
    }
    match expression {
        Expression::Choice(parts) => {
            parts.retain(|part| can_end(part, ends));
            parts.iter_mut().for_each(|part| cut(part, ends));
        }
        Expression::Sequence(parts) => parts.iter_mut().for_each(|part| cut(part, ends)),
        Expression::Repeat(part, ..) => cut(part, ends),
        _ => {}
    }
}
