//! Quantizes a model, and measures what that costs on a text.
//!
//! `cargo run --release --example quantize -- model-folder model.gguf Q4_K_M text.txt`

use std::ops::ControlFlow;

use sconce::{
    Baseline, Conversion, Corpus, EncodeOptions, EngineOptions, Model, ModelOptions, Perplexity,
    QuantizeOptions, Target,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, input, output, mix, text] = <[String; 5]>::try_from(Vec::from_iter(std::env::args()))
        .map_err(|_| "usage: quantize IN OUT TYPE TEXT")?;
    let go_on = |_, _| ControlFlow::Continue(());
    let conversion = Conversion::plan(&input, &QuantizeOptions::new(Target::Mix(mix.parse()?)), &go_on)?;
    conversion.write(&output, &go_on)?;
    conversion.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));

    let base = Model::open(input, &ModelOptions::default())?;
    let model = Model::open(output, &ModelOptions::default())?;
    let tokens = base.tokenizer()?.encode(&std::fs::read_to_string(text)?, &EncodeOptions::default())?;
    let corpus = Corpus::new(tokens, 128)?;
    let options = EngineOptions::default();
    let found =
        pollster::block_on(Perplexity::measure(&model, &options, &corpus, Baseline::Model(&base), &go_on))?;
    let divergence = found.divergence.ok_or("no divergence")?;
    println!("{} bytes, KL divergence {:.4}", conversion.bytes(), divergence.mean);
    Ok(())
}
