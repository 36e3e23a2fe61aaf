"""The real model that tests run."""

from answers import MODELS

HUB_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERS = MODELS / "smollm2.json"
MIXES = ["Q8_0", "Q4_0", "Q5_0", "Q4_K_M", "Q6_K"]

SCORED_TEXT = MODELS / "smollm2_scored.json"
# Both programs' `perplexity` scores the second half of each chunk, which makes 513 positions.
CHUNKS = 3
CHUNK_TOKENS = 344
SCORED_IN_A_CHUNK = CHUNK_TOKENS // 2 - 1
