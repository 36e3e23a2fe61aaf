"""The tiny models, and for each the features that its answers must depend on."""

import tiny_deepseek
import tiny_dense
import tiny_gemma
import tiny_gpt_oss
import tiny_granite
import tiny_lfm
import tiny_llama
import tiny_mamba
import tiny_quantized
import tiny_qwen
import tiny_qwen4

TINY_MODELS = (
    tiny_llama.MODELS
    | tiny_qwen.MODELS
    | tiny_gemma.MODELS
    | tiny_gpt_oss.MODELS
    | tiny_granite.MODELS
    | tiny_dense.MODELS
    | tiny_deepseek.MODELS
    | tiny_lfm.MODELS
    | tiny_mamba.MODELS
    | tiny_qwen4.MODELS
    | tiny_quantized.MODELS
)
