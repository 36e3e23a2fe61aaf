//! Which `quantization_config`s of a folder can be read.

use super::{Metadata, Value};
use crate::error::{Result, error};

/// The settings of a folder in FP8. Any quantization but that and MXFP4 is an error.
pub(super) fn fp8_settings(config: &Metadata) -> Result<Option<Metadata>> {
    let under =
        |prefix| Metadata(config.under(prefix).map(|(key, value)| (key.into(), value.clone())).collect());
    let places = ["quantization_config.", "text_config.quantization_config."].map(under);
    let settings = places.into_iter().find(|settings| !settings.0.is_empty()).unwrap_or_default();
    let method = match settings.get("quant_method")? {
        Some("mxfp4") => return Ok(None),
        Some("fp8" | "fbgemm_fp8") => return Ok(Some(settings)),
        Some("modelopt") => match settings.get("quant_algo")? {
            Some("FP8" | "FP8_PER_CHANNEL_PER_TOKEN") => return Ok(Some(settings)),
            other => format!("ModelOpt's {}", other.unwrap_or("unnamed method")),
        },
        Some("compressed-tensors") => match beyond_fp8(&settings)? {
            Some(what) => format!("compressed-tensors' {what}"),
            None => return Ok(Some(settings)),
        },
        Some("gptq") => "GPTQ".into(),
        Some("awq") => "AWQ".into(),
        Some(other) => other.into(),
        None if settings.under("load_in_").next().is_some() => "bitsandbytes".into(),
        None if config.stated("quantization.bits").is_some() => "MLX".into(),
        None if !settings.0.is_empty() => "an unnamed method".into(),
        None => return Ok(None),
    };
    Err(error!(
        Unsupported,
        "the weights are quantized with {method}, which Sconce does not read. \
         Use the model's unquantized, FP8 or GGUF release"
    ))
}

/// What a config of compressed-tensors asks for that is more than FP8 weights times their scales.
fn beyond_fp8(settings: &Metadata) -> Result<Option<String>> {
    let format = settings.get("format")?.unwrap_or("unnamed format");
    if !["float-quantized", "naive-quantized"].contains(&format) {
        return Ok(Some(format.into()));
    }
    let is_usual = |key: &str, value: &Value| match key.rsplit_once(".weights.").map_or(key, |(_, name)| name)
    {
        "type" => *value == "float".into(),
        "num_bits" => *value == Value::Int(8),
        "symmetric" => *value == true.into(),
        "strategy" => ["tensor", "channel", "block"].map(Value::from).contains(value),
        "sparsity_config.format" => *value == "dense".into(),
        name => !name.starts_with("transform_config."),
    };
    Ok(settings.under("").find(|(key, value)| !is_usual(key, value)).map(|(key, _)| format!("`{key}`")))
}
