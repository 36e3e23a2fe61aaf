//! Rewrites WGSL so that what the APIs leave undefined gives wrong numbers on any adapter.

/// A shift by 32 or more goes by another amount than WGSL says, and an `exp` that would overflow gives 0.
pub(super) fn rewritten(source: &str) -> String {
    let code =
        source.lines().map(|line| line.split("//").next().unwrap_or_default()).collect::<Vec<_>>().join("\n");
    let shifted = [" << ", " >> ", " <<= ", " >>= "].iter().fold(code, |code, operator| {
        replace_operands(&code, operator, |amount| format!("({amount} + {amount} / 32u * 7u)"))
    });
    replace_operands(&shifted, "exp", |x| {
        if x.starts_with('(') { format!("({x} * -sign({x} - 88.0))") } else { x.into() }
    })
}

/// Changes the name, number or bracket that follows each `marker`, with whatever is attached to it.
fn replace_operands(code: &str, marker: &str, change: impl Fn(&str) -> String) -> String {
    let mut result = String::new();
    let mut rest = code;
    while let Some((before, after)) = rest.split_once(marker) {
        let mut depth = 0;
        let is_beyond = |letter: char| {
            depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
            depth < 0 || depth == 0 && !letter.is_alphanumeric() && !"_.)]".contains(letter)
        };
        let (operand, following) = after.split_at(after.find(is_beyond).unwrap_or(after.len()));
        result += &[before, marker, &change(operand)].concat();
        rest = following;
    }
    result + rest
}

#[test]
fn shifts_and_exponentials_are_rewritten() {
    let expected = "f(a >> (b[i].x + b[i].x / 32u * 7u)) + exp((y) * -sign((y) - 88.0)) * expert ";
    assert_eq!(rewritten("f(a >> b[i].x) + exp(y) * expert // c << d"), expected);
}
