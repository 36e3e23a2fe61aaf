//! The models in a `--models-dir`, and in LM Studio's folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use sconce_hub::gguf_models;
use sconce_hub::selection::CONFIG;

use super::{Entry, Source, expanded};
use crate::text_file;

/// Sorted, without hidden ones and broken links.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths.filter(|path| !name_of(path).starts_with('.') && path.exists()).collect();
    paths.sort();
    paths
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Each GGUF file goes by its name without `.gguf`, and a folder's model by the folder's name.
pub fn models_dir(folder: &Path) -> Vec<Entry> {
    let (folders, files): (Vec<_>, Vec<_>) = children(folder).into_iter().partition(|path| path.is_dir());
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        if let Some(name) = model_name(&name_of(&file)) {
            shards.entry(name).or_default().push(file);
        }
    }
    let whole =
        |(name, files): (String, Vec<PathBuf>)| Entry::new(name, Source::Folder, files[0].clone(), &files);
    let mut entries: Vec<_> = shards.into_iter().map(whole).collect();
    for folder in folders {
        let mut inside = tagged(&folder, &name_of(&folder), Source::Folder);
        match &mut inside[..] {
            [] if folder.join(CONFIG).exists() => {
                inside.push(Entry::at(name_of(&folder), Source::Folder, &folder))
            }
            [only] => only.listing.name = name_of(&folder),
            _ => {}
        }
        entries.extend(inside);
    }
    entries
}

/// Without a shard's numbers. `None` for a file that is no model.
fn model_name(file: &str) -> Option<String> {
    let (stem, _) = file.rsplit_once('.').filter(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    let name = match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", index, name] if is_number(count) && is_number(index) => name,
        _ => stem,
    };
    (!name.to_ascii_lowercase().contains("mmproj")).then(|| name.into())
}

/// A folder's GGUF models, as `name:QUANT`.
fn tagged(folder: &Path, name: &str, source: Source) -> Vec<Entry> {
    let files: Vec<_> = children(folder).iter().map(|file| name_of(file)).collect();
    let whole = gguf_models::find(&files).into_iter().filter(|model| model.files.len() == model.shard_count);
    let entry = |model: gguf_models::GgufModel| {
        let projector = gguf_models::projector(&files, &model.files[0]).map(|file| folder.join(file));
        let files: Vec<_> = model.files.iter().map(|file| folder.join(file)).collect();
        Entry::new(format!("{name}:{}", model.label), source, files[0].clone(), &files)
            .with_projector(projector)
    };
    whole.map(entry).collect()
}

/// As `publisher/repository:QUANT`.
pub fn lm_studio() -> Vec<Entry> {
    let publishers = lm_studio_folder().map(|folder| children(&folder)).unwrap_or_default();
    let of_publisher = |publisher: PathBuf| {
        children(&publisher).into_iter().flat_map(move |folder| {
            tagged(&folder, &format!("{}/{}", name_of(&publisher), name_of(&folder)), Source::LmStudio)
        })
    };
    publishers.into_iter().flat_map(of_publisher).collect()
}

fn lm_studio_folder() -> Option<PathBuf> {
    let home = env::home_dir()?;
    let pointed =
        text_file::read(&home.join(".lmstudio-home-pointer")).ok().map(|path| expanded(path.trim()));
    let own = pointed
        .into_iter()
        .chain([home.join(".lmstudio"), home.join(".cache/lm-studio")])
        .find(|it| it.is_dir())?;
    let settings = text_file::read(&own.join("settings.json")).ok();
    let settings: serde_json::Value =
        settings.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    Some(settings["downloadsFolder"].as_str().map_or_else(|| own.join("models"), expanded))
}
