//! The keys that a server's clients must show.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::{WrongCall, text_file};

#[derive(clap::Args)]
pub struct KeyArgs {
    /// Answer only requests that have this key, or one of several with commas between [default: $SCONCE_API_KEY
    /// or $LLAMA_API_KEY]
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    api_key: Vec<String>,
    /// A file of such keys, one a line; # starts a comment
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
}

impl KeyArgs {
    pub fn read(&self) -> Result<Vec<String>> {
        let mut keys: Vec<String> = self.api_key.iter().map(|key| key.trim().into()).collect();
        ensure!(
            keys.iter().all(|key| !key.is_empty()),
            WrongCall("an API key is empty, so it would protect nothing. Give a secret")
        );
        if let Some(path) = &self.api_key_file {
            keys.extend(listed_in(&text_file::read(path)?)?);
        }
        Ok(keys)
    }
}

fn listed_in(text: &str) -> Result<Vec<String>> {
    let mut keys = vec![];
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        // Joining files leaves their byte order marks at the starts of lines.
        let words = line.trim_start_matches('\u{FEFF}').split_whitespace();
        let mut words = words.take_while(|word| !word.starts_with('#'));
        keys.extend(words.next().map(String::from));
        // A heading, or a comment in another style, would be a key that anyone can guess.
        if words.next().is_some() {
            return Err(WrongCall(
                "it has several words. Write one key on each line, and start comments with #",
            ))
            .context(format!("line {number} of the --api-key-file"));
        }
    }
    ensure!(!keys.is_empty(), WrongCall("the --api-key-file holds no key. Write one on each line"));
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::listed_in;

    #[test]
    fn comments_are_no_keys() {
        let text = "# API keys\n\n  one \ntwo # Ann's\n  #old\nwith#inside\r\u{FEFF}three";
        assert_eq!(listed_in(text).unwrap(), ["one", "two", "with#inside", "three"]);
    }

    #[test]
    fn a_file_without_keys_or_with_prose_is_refused() {
        for (text, cause) in [("", "no key"), ("# none yet\n \n", "no key"), ("one\n// API keys", "line 2")] {
            assert!(listed_in(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
