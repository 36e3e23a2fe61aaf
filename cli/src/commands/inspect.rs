//! `sconce inspect`

use std::fmt::Write;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use sconce::{Contents, Fit, Memory, Model, TensorInfo};
use serde_json::{Value, json};

use crate::hub::Need;
use crate::options::{EngineArgs, NamedModelArgs, SyntheticArgs, open_at};
use crate::output;

/// Longer values, such as a vocabulary, are shown whole only in JSON.
const SHOWN_LETTERS: usize = 72;

#[derive(clap::Args)]
#[command(mut_arg("synthetic", |synthetic| synthetic.conflicts_with_all(["name", "lora", "mmproj"])))]
pub struct Args {
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: NamedModelArgs,
    #[command(flatten)]
    synthetic: SyntheticArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

struct Needs {
    architecture: String,
    fit: Fit,
}

impl Needs {
    fn total(&self) -> Memory {
        self.fit.devices.iter().map(|(_, memory)| *memory).sum()
    }
}

pub fn run(args: Args) -> Result<()> {
    let (contents, model) = match args.synthetic.chosen()? {
        Some(synthetic) => (Contents::synthetic(&synthetic)?, Model::synthetic(&synthetic)),
        None => {
            let model = args.model.merged();
            let path = model.path(Need::Weights)?;
            (Contents::open(&path)?, open_at(&path, model.options()?))
        }
    };
    // What is in a model that cannot run is still worth seeing.
    let needs = model.and_then(|model| {
        let fit = pollster::block_on(model.fit(&args.engine.options(&model)))?;
        Ok(Needs { architecture: model.architecture().into(), fit })
    });
    if args.json {
        output::line(to_json(&contents, needs.as_ref().ok()))?;
    } else {
        output::write(to_text(&contents, needs.as_ref().ok())?)?;
    }
    Ok(needs.map(drop)?)
}

fn parameters(contents: &Contents) -> u64 {
    contents.tensors.iter().map(|tensor| tensor.shape.iter().map(|&size| size as u64).product::<u64>()).sum()
}

fn to_json(contents: &Contents, needs: Option<&Needs>) -> Value {
    let tensor = |tensor: &TensorInfo| json!({ "name": tensor.name, "type": tensor.format, "shape": tensor.shape, "bytes": tensor.bytes });
    let sizes = |(key, value): (&str, Value), memory: Memory| {
        json!({
            key: value,
            "weights_bytes": memory.weights,
            "kv_bytes": memory.cache,
            "scratch_bytes": memory.scratch,
            "total_bytes": memory.total(),
        })
    };
    let device = |(name, memory): &(String, Memory)| sizes(("device", json!(name)), *memory);
    json!({
        "architecture": needs.map(|needs| &needs.architecture),
        "parameters": parameters(contents),
        "memory": needs.map(|needs| sizes(("context", json!(needs.fit.context)), needs.total())),
        "tower_bytes": needs.and_then(|needs| needs.fit.tower).map(|memory| memory.total()),
        "gpu_layers": needs.map(|needs| needs.fit.gpu_layers),
        "cpu_expert_layers": needs.map(|needs| needs.fit.cpu_expert_layers),
        "streams_from": needs.and_then(|needs| needs.fit.streams_from),
        "devices": needs.map(|needs| needs.fit.devices.iter().map(device).collect::<Vec<_>>()),
        "metadata": contents.metadata,
        "tensors": contents.tensors.iter().map(tensor).collect::<Vec<_>>(),
    })
}

fn to_text(contents: &Contents, needs: Option<&Needs>) -> Result<String> {
    let mut text = String::from("Metadata\n");
    let width = contents.metadata.keys().map(String::len).max().unwrap_or(0).min(SHOWN_LETTERS);
    for (key, value) in &contents.metadata {
        writeln!(text, "  {:width$}  {}", key.escape_debug().to_string(), shortened(value))?;
    }
    text += "\nTensors\n";
    let width = contents.tensors.iter().map(|tensor| tensor.name.len()).max().unwrap_or(0).min(SHOWN_LETTERS);
    for TensorInfo { name, format, shape, bytes, .. } in &contents.tensors {
        let shape = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(" x ");
        let name = name.escape_debug().to_string();
        let size = HumanBytes(*bytes).to_string();
        writeln!(text, "  {name:width$}  {format:7}  {shape:>16}  {size:>10}")?;
    }
    let count = parameters(contents);
    let bytes = contents.tensors.iter().map(|tensor| tensor.bytes).sum::<u64>();
    let bits = 8.0 * bytes as f64 / count.max(1) as f64;
    writeln!(text, "\n{} parameters in {}, {bits:.2} bits each", HumanCount(count), HumanBytes(bytes))?;
    if let Some(needs @ Needs { architecture, fit }) = needs {
        let context = fit.context;
        let memory = needs.total();
        writeln!(text, "Architecture {architecture}. Memory needed for a context of {context}: {memory}")?;
        for (device, memory) in &fit.devices {
            writeln!(text, "  {device}: {memory}")?;
        }
        if let Some(tower) = fit.tower {
            writeln!(text, "From the first image on, the tower adds at most {tower}")?;
        }
        if fit.gpu_layers > 0 {
            writeln!(text, "Layers on the GPU: {}", fit.gpu_layers)?;
        }
        if fit.cpu_expert_layers > 0 {
            writeln!(text, "Layers whose experts stay on the CPU: the first {}", fit.cpu_expert_layers)?;
        }
        if let Some(tokens) = fit.streams_from {
            writeln!(text, "Steps of {tokens} tokens or more stream those experts through the GPU")?;
        }
    }
    Ok(text)
}

fn shortened(value: &Value) -> String {
    let text = value.to_string();
    let Some((end, _)) = text.char_indices().nth(SHOWN_LETTERS) else { return text };
    let count = value.as_array().map_or(String::new(), |items| format!(" ({} items)", items.len()));
    format!("{}…{count}", &text[..end])
}
