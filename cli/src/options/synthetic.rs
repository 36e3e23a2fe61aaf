//! Options for a model that is made up, in place of one that is read.

use anyhow::Result;
use sconce::Synthetic;

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct SyntheticArgs {
    /// Random weights in the shapes of llama-3.2-1b, llama-3-8b, gpt-oss-20b, gemma-3-12b, qwen-3.5-9b, glm-4.7-flash,
    /// lfm2-1.2b or granite-4.0-h-tiny
    #[arg(long, value_name = "NAME:QUANT", conflicts_with_all = ["model", "quant"])]
    synthetic: Option<Synthetic>,
    /// Cut the synthetic model to so many layers
    #[arg(long, value_name = "N", requires = "synthetic", conflicts_with_all = ["model", "quant"])]
    layers: Option<usize>,
}

impl SyntheticArgs {
    pub fn chosen(&self) -> Result<Option<Synthetic>> {
        let cut = |model: Synthetic| self.layers.map_or(Ok(model), |layers| model.with_layers(layers));
        Ok(self.synthetic.map(cut).transpose()?)
    }
}
