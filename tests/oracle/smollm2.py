"""The real model that tests run."""

from answers import MODELS

HUB_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERS = MODELS / "smollm2.json"
MIXES = ["Q8_0", "Q4_0", "Q5_0", "Q4_K_M", "Q6_K"]
