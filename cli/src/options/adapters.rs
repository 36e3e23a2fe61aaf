//! LoRA adapters, as llama.cpp and vLLM name them.

use std::path::Path;

use anyhow::{Result, ensure};
use sconce::Adapter;

#[derive(Clone, clap::Args)]
pub struct AdapterArgs {
    /// A LoRA adapter: a PEFT folder or a GGUF file; may be repeated (--lora-scaled)
    #[arg(long, alias = "lora-scaled", value_name = "[NAME=]PATH[:SCALE]")]
    lora: Vec<String>,
}

impl AdapterArgs {
    pub fn is_given(&self) -> bool {
        !self.lora.is_empty()
    }

    pub fn list(&self) -> Result<Vec<Adapter>> {
        let adapters: Vec<_> = self.lora.iter().flat_map(|text| adapters_in(text, Path::new(""))).collect();
        for Adapter { path, .. } in &adapters {
            let shown = path.display();
            ensure!(
                path.exists(),
                "{shown}: no such adapter. Name a PEFT folder or a GGUF file on this machine"
            );
        }
        Ok(adapters)
    }
}

/// Paths start from `folder`. One that exists may hold any sign.
pub fn adapters_in(text: &str, folder: &Path) -> Vec<Adapter> {
    let located = |path: &str| folder.join(crate::library::expanded(path));
    let read = |item: &str| {
        let scaled = item.rsplit_once(':').filter(|_| !located(item).exists());
        let (item, scale) =
            scaled.and_then(|(item, scale)| Some((item, scale.parse().ok()?))).unwrap_or((item, 1.0));
        let named = item.split_once('=').filter(|_| !located(item).exists());
        let mut adapter = Adapter::new(located(named.map_or(item, |(_, path)| path)));
        adapter.name = named.map_or(adapter.name, |(name, _)| name.into());
        adapter.scale = scale;
        adapter
    };
    let whole = read(text);
    if whole.path.exists() { vec![whole] } else { text.split(',').map(read).collect() }
}
