//! The GGUF models among a repository's files, and the tags that name them.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

/// Without a tag: the usual choice first, then other types that Sconce runs.
const PREFERRED_TAGS: [&str; 9] = ["Q4_K_M", "MXFP4", "Q8_0", "Q4_0", "Q6_K", "Q5_0", "F16", "BF16", "F32"];
/// Marks a variant with its own mix of types, which a plain tag finds only if nothing else has it.
const VARIANT_PREFIX: &str = "UD-";
/// Methods of speculative decoding, whose draft heads are published beside a model.
const DRAFT_METHODS: [&str; 4] = ["mtp", "eagle3", "dflash", "dspark"];

pub struct GgufModel {
    /// The shortest tag that names this model alone.
    pub label: String,
    /// In shard order.
    pub files: Vec<String>,
    pub shard_count: usize,
    /// The path without its shard numbers and extension.
    stem: String,
    quantization: Option<String>,
}

impl GgufModel {
    pub fn is_named(&self, tag: &str) -> bool {
        let stem = split_name(tag).map_or(tag, |(stem, _)| stem);
        self.stem.eq_ignore_ascii_case(stem) || self.has_quantization(tag)
    }

    fn has_quantization(&self, tag: &str) -> bool {
        self.quantization.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(tag))
    }
}

/// `paths` are sorted.
pub fn find<'a>(paths: impl IntoIterator<Item = &'a String>) -> Vec<GgufModel> {
    let mut paths: Vec<_> =
        paths.into_iter().filter(|it| it.ends_with(".gguf") && !is_side_file(it)).collect();
    // If every file mentions a method, it is part of the model's name.
    if !paths.iter().all(|path| mentions_draft_head(path)) {
        paths.retain(|path| !mentions_draft_head(path));
    }
    let mut sets = BTreeMap::<_, Vec<String>>::new();
    for path in paths {
        if let Some(set) = split_name(path) {
            sets.entry(set).or_default().push(path.clone());
        }
    }
    let mut models: Vec<_> = sets
        .into_iter()
        .map(|((stem, shard_count), files)| {
            let quantization = quantization(stem);
            GgufModel { label: stem.into(), files, shard_count, stem: stem.into(), quantization }
        })
        .collect();
    // Some repositories hold a model both whole and in shards. The whole one sorts first, and stays.
    models.dedup_by(|later, earlier| later.stem == earlier.stem);

    let quantizations: Vec<_> = models.iter().filter_map(|model| model.quantization.clone()).collect();
    for model in &mut models {
        let is_unique = |own: &&String| quantizations.iter().filter(|other| other == own).count() == 1;
        if let Some(quantization) = model.quantization.as_ref().filter(is_unique) {
            model.label = quantization.clone();
        }
    }
    models
}

pub fn pick<'a>(models: &'a [GgufModel], tag: Option<&str>) -> Result<&'a GgufModel> {
    let named = |tag: &str| {
        [tag.to_owned(), format!("{VARIANT_PREFIX}{tag}")]
            .iter()
            .map(|tag| models.iter().filter(|model| model.is_named(tag)).collect::<Vec<_>>())
            .find(|found| !found.is_empty())
    };
    let found = match tag {
        Some(tag) => named(tag).unwrap_or_default(),
        None => PREFERRED_TAGS.into_iter().find_map(named).unwrap_or_else(|| models.iter().collect()),
    };
    match found[..] {
        [model] => Ok(model),
        [] => bail!("no model has the tag `{}`. Use one of: {}", tag.unwrap_or_default(), labels(models)),
        _ => bail!("several models fit. Put one of these tags after a colon: {}", labels(found)),
    }
}

pub fn labels<'a>(models: impl IntoIterator<Item = &'a GgufModel>) -> String {
    models.into_iter().map(|model| model.label.as_str()).collect::<Vec<_>>().join(", ")
}

pub fn is_projector(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    name.contains("mmproj") && name.ends_with(".gguf")
}

/// The projector for the file `model`: in its folder or one above, with the most words of its name, and then in F16.
pub fn projector<'a>(paths: impl IntoIterator<Item = &'a String>, model: &str) -> Option<&'a String> {
    let folder = |path: &'a str| &path[..path.rfind('/').map_or(0, |end| end + 1)];
    let words = |path: &str| -> Vec<String> {
        path.split(['-', '.', '/'])
            .filter(|word| quantization(word).is_none())
            .map(str::to_lowercase)
            .collect()
    };
    let own = words(model);
    let rank = |path: &&'a String| {
        let shared = words(path).iter().filter(|word| own.contains(word)).count();
        let kind = split_name(path).and_then(|(stem, _)| quantization(stem));
        let preferred =
            ["F32", "Q8_0", "BF16", "F16"].iter().position(|known| kind.as_deref() == Some(known));
        (folder(path).len(), shared, preferred)
    };
    paths.into_iter().filter(|path| is_projector(path) && model.starts_with(folder(path))).max_by_key(rank)
}

/// Vision projectors, draft heads and importance matrices are GGUF files too, but no models.
fn is_side_file(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let name = path.rsplit('/').next().unwrap_or(&path);
    let is_draft_method = |word: Option<&str>| word.is_some_and(|word| DRAFT_METHODS.contains(&word));
    // A model may have `MTP` or `imatrix` in its name, for what it holds or how it was made.
    name.contains("mmproj")
        || is_draft_method(name.split(['-', '_', '.']).next())
        || is_draft_method(path.split('/').next())
        || name.starts_with("imatrix")
        || (name.contains("imatrix") && quantization(name).is_none())
}

/// As in `model-eagle3-Q8_0.gguf`. `MTP` in that place marks a whole model that has kept its head.
fn mentions_draft_head(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    path.split(['-', '_', '.', '/']).any(|word| word != "mtp" && DRAFT_METHODS.contains(&word))
}

/// A GGUF file's stem, and the number of shards in its set.
pub fn split_name(path: &str) -> Option<(&str, usize)> {
    let whole = path.strip_suffix(".gguf")?;
    let five_digits = |text: &str| text.parse::<usize>().ok().filter(|_| text.len() == 5);
    let shard = || {
        let (rest, count) = whole.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        five_digits(number).and(five_digits(count)).map(|count| (stem, count))
    };
    Some(shard().unwrap_or((whole, 1)))
}

/// The last word of `stem` that names a type, such as `Q4_K_M`, `UD-IQ2_M` or `BF16`.
fn quantization(stem: &str) -> Option<String> {
    let stem = stem.to_ascii_uppercase();
    let names_type = |&start: &usize| {
        let digit_after =
            |family| stem[start..].strip_prefix(family)?.bytes().next().filter(u8::is_ascii_digit);
        ["Q", "IQ", "TQ", "MXFP", "NVFP"].into_iter().any(|family| digit_after(family).is_some())
            || ["F16", "F32", "BF16", "FP16", "FP32"].iter().any(|name| stem[start..].starts_with(name))
    };
    let word_starts = stem.rmatch_indices(['-', '.', '_', '/']).map(|(position, _)| position + 1);
    let (before, rest) = stem.split_at(word_starts.chain([0]).find(names_type)?);
    let word = rest.split(['-', '.', '/']).next()?;
    Some(format!("{}{word}", if before.ends_with(VARIANT_PREFIX) { VARIANT_PREFIX } else { "" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(stems: &str, tag: Option<&str>) -> String {
        let paths: Vec<_> = stems.split(' ').map(|stem| format!("{stem}.gguf")).collect();
        pick(&find(&paths), tag)
            .map_or_else(|it| it.to_string(), |it| it.files.join(" ").replace(".gguf", ""))
    }

    #[test]
    fn side_files_and_variants_are_passed_over() {
        let stems = "imatrix_x m-Q4_K_M m-UD-Q4_K_M m-UD-Q4_K_XL m.imatrix mmproj-F16 mtp-Q8_0";
        assert_eq!(picked(stems, None), "m-Q4_K_M");
        assert_eq!(picked(stems, Some("q4_k_m")), "m-Q4_K_M");
        assert_eq!(picked(stems, Some("UD-Q4_K_M")), "m-UD-Q4_K_M");
        assert_eq!(picked(stems, Some("Q4_K_XL")), "m-UD-Q4_K_XL");
        for tag in ["F16", "Q8_0", "Q4_K"] {
            assert!(picked(stems, Some(tag)).ends_with("one of: Q4_K_M, UD-Q4_K_M, UD-Q4_K_XL"));
        }
    }

    #[test]
    fn draft_heads_are_never_picked() {
        for head in ["eagle3-m", "dflash-m", "DSpark_m", "dflash/m", "m-Eagle3", "heads/dspark-m"] {
            let stems = format!("{head}-Q8_0 m-MXFP4");
            assert_eq!(picked(&stems, Some("Q8_0")), "no model has the tag `Q8_0`. Use one of: MXFP4");
        }
        assert_eq!(picked("dspark-m-DSpark-Q8_0 m-DSpark-Q8_0", None), "m-DSpark-Q8_0");
    }

    #[test]
    fn tags_are_whole_words() {
        assert_eq!(picked("m-BF16 m.f16", Some("F16")), "m.f16");
        assert_eq!(picked("Qwen3-MTP_q4_0-imatrix Qwen3_iq4_0", Some("Q4_0")), "Qwen3-MTP_q4_0-imatrix");
        assert_eq!(picked("m-F16 m-IQ2_M m-Q8_0", None), "m-Q8_0");
        assert_eq!(picked("model", None), "model");
    }

    #[test]
    fn shards_come_together_unless_the_whole_is_there() {
        let shards = "Q8_0/m-00001-of-00002 Q8_0/m-00002-of-00002";
        assert_eq!(picked(&format!("{shards} m-Q4_0"), Some("Q8_0")), shards);
        assert_eq!(picked("m-Q8_0-00001-of-00002 m-Q8_0-00002-of-00002 m-Q8_0", None), "m-Q8_0");
    }

    #[test]
    fn a_shared_tag_is_never_guessed_at() {
        assert!(picked("big-Q8_0 small-Q8_0", None).ends_with("after a colon: big-Q8_0, small-Q8_0"));
        assert_eq!(picked("big-Q8_0 small-Q8_0", Some("small-Q8_0.gguf")), "small-Q8_0");
    }
}
