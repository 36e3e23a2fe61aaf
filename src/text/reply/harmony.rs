//! The headers of gpt-oss's messages, such as `<|channel|>commentary to=functions.f <|constrain|>json`.

pub(super) const MARKERS: &[&str] =
    &["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"];
pub(super) const BODY: &str = "<|message|>";
pub(super) const ENDS: &[&str] = &["<|end|>", "<|call|>", "<|return|>"];
pub(super) const BEGINNINGS: &[&str] = &["<|start|>", "<|channel|>", "<|constrain|>", BODY, " to=", "to="];
pub(super) const TO_NEXT_MESSAGE: &str = "<|end|><|start|>assistant";
pub(super) const TO_ANSWER: &str = "<|end|><|start|>assistant<|channel|>final<|message|>";

/// Longer text is no header, and is not held back as one.
pub(super) const MAX_HEADER_BYTES: usize = 512;

/// It may stand before or after the channel.
pub(super) fn recipient(header: &str) -> Option<&str> {
    let named =
        header.split_once("to=")?.1.split(|letter: char| letter == '<' || letter.is_whitespace()).next();
    named.filter(|name| !matches!(*name, "assistant" | "user" | "all"))
}

/// Any other channel is content, so that a misspelled one loses nothing.
pub(super) fn is_reasoning(header: &str) -> bool {
    header.split_once("<|channel|>").is_some_and(|(_, channel)| channel.trim_start().starts_with("analysis"))
}

/// Whether a header that was cut off holds nothing that a reader would miss.
pub(super) fn is_routine(header: &str) -> bool {
    let text = MARKERS.iter().fold(header.to_owned(), |text, marker| text.replace(marker, " "));
    let known = ["assistant", "analysis", "commentary", "final", "json"];
    text.split_whitespace().all(|word| known.iter().any(|name| name.starts_with(word)))
}
