//! Reads from tokenizer.json's post-processor which special tokens go around texts.

use serde_json::Value as Json;

use super::tokenizer_json::stages;
use super::vocabulary::Vocabulary;
use super::whole::Joint;

/// The token that it puts before every text.
pub(super) fn prepended(post_processor: &Json, vocabulary: &Vocabulary) -> Option<u32> {
    stages(post_processor, "processors").into_iter().find_map(|stage| {
        vocabulary.id(stage["single"][0]["SpecialToken"]["id"].as_str().or(stage["cls"][0].as_str())?)
    })
}

/// The token that it puts after every text.
pub(super) fn appended(post_processor: &Json, vocabulary: &Vocabulary) -> Option<u32> {
    stages(post_processor, "processors").into_iter().find_map(|stage| {
        let last = stage["single"].as_array().and_then(|parts| parts.last()?["SpecialToken"]["id"].as_str());
        vocabulary.id(last.or(stage["sep"][0].as_str())?)
    })
}

pub(super) fn joint(post_processor: &Json, vocabulary: &Vocabulary) -> Joint {
    let of_stage = |stage: &Json| {
        let separator = || vocabulary.id(stage["sep"][0].as_str()?);
        match stage["type"].as_str()? {
            "BertProcessing" => Some(Joint { tokens: vec![separator()?], first_type: Some(1) }),
            "RobertaProcessing" => Some(Joint { tokens: vec![separator()?; 2], first_type: None }),
            _ => of_template(stage["pair"].as_array()?, vocabulary),
        }
    };
    let stated = stages(post_processor, "processors").into_iter().find_map(of_stage);
    stated.unwrap_or(Joint { tokens: vec![], first_type: Some(0) })
}

fn of_template(parts: &[Json], vocabulary: &Vocabulary) -> Option<Joint> {
    let position = |name: &str| parts.iter().position(|part| part["Sequence"]["id"] == name);
    let second = position("B")?;
    let between = parts.get(position("A")? + 1..second)?.iter().map(|part| &part["SpecialToken"]);
    let has_types = parts[second]["Sequence"]["type_id"] == 1;
    Some(Joint {
        tokens: between.clone().filter_map(|token| vocabulary.id(token["id"].as_str()?)).collect(),
        first_type: has_types.then(|| between.filter(|token| token["type_id"] == 0).count()),
    })
}
