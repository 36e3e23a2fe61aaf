//! The files of one revision of a repository, with their sizes and hashes.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Result, anyhow, bail, ensure};
use sconce_hub::Sizes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::client::{self, Client, Failure};

const FORMAT_VERSION: u32 = 1;
const MOST_PAGES: usize = 1000;

/// Serialized as huggingface_hub's `trees/REVISION.json`.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    format_version: u32,
    pub files: BTreeMap<String, RemoteFile>,
}

#[derive(Serialize, Deserialize)]
pub struct RemoteFile {
    pub size: u64,
    /// Git's SHA-1. For a file in LFS, that of its pointer.
    blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_size: Option<u64>,
    /// Kept for huggingface_hub, which reads these listings too.
    #[serde(skip_serializing_if = "Option::is_none")]
    xet_hash: Option<String>,
}

impl RemoteFile {
    /// The content's hash, which is also its name in the cache. `None` if the hub gave no such thing.
    pub fn hash(&self) -> Option<&str> {
        match &self.lfs_sha256 {
            Some(sha256) => is_hex(sha256, 64).then_some(sha256),
            None => is_hex(&self.blob_id, 40).then_some(&self.blob_id),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TreeEntry {
    r#type: String,
    path: String,
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LfsEntry>,
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct LfsEntry {
    oid: String,
    size: u64,
}

impl Listing {
    pub fn fetch(client: &Client, revision: &str) -> Result<Self> {
        let mut files = BTreeMap::new();
        let mut url = client.api_url(&format!("tree/{revision}?recursive=true"));
        for _ in 0..MOST_PAGES {
            let (entries, next) = get_json::<Vec<TreeEntry>>(client, &url)?;
            for entry in entries.into_iter().filter(|entry| entry.r#type == "file") {
                let TreeEntry { path, oid: blob_id, size, lfs, xet_hash, .. } = entry;
                ensure!(
                    stays_inside(&path),
                    "the hub lists the path {path:?}, which would lead outside the cache. Check HF_ENDPOINT"
                );
                let (lfs_sha256, lfs_size) = lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
                let size = lfs_size.unwrap_or(size);
                files.insert(path, RemoteFile { size, blob_id, lfs_sha256, lfs_size, xet_hash });
            }
            let Some(next) = next else { return Ok(Self { format_version: FORMAT_VERSION, files }) };
            url = client::join(&url, &next);
        }
        bail!("the hub's list of files does not end. Check HF_ENDPOINT")
    }

    pub fn parse(json: &[u8]) -> Option<Self> {
        let listing: Self = serde_json::from_slice(json).ok()?;
        (listing.format_version == FORMAT_VERSION && listing.files.keys().all(|path| stays_inside(path)))
            .then_some(listing)
    }

    pub fn sizes(&self) -> Sizes {
        self.files.iter().map(|(path, file)| (path.clone(), file.size)).collect()
    }
}

/// The commit that `main` points to.
pub fn newest_revision(client: &Client) -> Result<String> {
    #[derive(Deserialize)]
    struct Revision {
        sha: String,
    }
    let (Revision { sha }, _) = get_json(client, &client.api_url("revision/main"))?;
    ensure!(is_revision(&sha), "the hub gives {sha:?} as a revision, which is no commit. Check HF_ENDPOINT");
    Ok(sha)
}

pub fn is_revision(text: &str) -> bool {
    is_hex(text, 40)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn stays_inside(path: &str) -> bool {
    path.split(['/', '\\']).all(|part| !["", ".", ".."].contains(&part))
        && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

/// The answer, and the link to its next page.
fn get_json<T: DeserializeOwned>(client: &Client, url: &str) -> Result<(T, Option<String>)> {
    client::retry(|| {
        let mut response = client.get(url, 0, None)?;
        let next = client::header(&response, "link").and_then(next_page);
        let body = response.body_mut().read_to_vec().map_err(|it| Failure::Passing(client::cut_off(it)))?;
        client::refuse_web_page(&body)?;
        let value = serde_json::from_slice(&body).map_err(|cause| {
            Failure::Passing(anyhow!("the hub's answer makes no sense ({cause}). Check HF_ENDPOINT"))
        })?;
        Ok((value, next))
    })
}

fn next_page(links: &str) -> Option<String> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, relation)| relation.contains("rel=\"next\"")).map(|(url, _)| url.into())
}
