"""The tiny models, and for each the features that its answers must depend on."""

import tiny_gemma
import tiny_gpt_oss
import tiny_granite
import tiny_llama
import tiny_quantized
import tiny_qwen

TINY_MODELS = (
    tiny_llama.MODELS
    | tiny_qwen.MODELS
    | tiny_gemma.MODELS
    | tiny_gpt_oss.MODELS
    | tiny_granite.MODELS
    | tiny_quantized.MODELS
)
