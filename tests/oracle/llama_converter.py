"""Runs llama.cpp's own converter on a folder whose tiny vocabulary it would not recognize.

Usage: python tests/oracle/llama_converter.py LLAMA_CPP_SOURCE PRE_TOKENIZER FOLDER OUT.gguf
PRE_TOKENIZER is `none` for a folder without a tokenizer.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def leave_vocabulary_out(base: Any, folder: str) -> None:
    """It then also reads config.json as it stands, as it does where transformers lacks the family."""
    config = (Path(folder) / "config.json").read_text()
    base.ModelBase.load_hparams = staticmethod(lambda *_, **__: json.loads(config))
    # Tiny models have no layers that draft tokens.
    base.ModelBase.no_mtp = True
    prepare = base.TextModel.prepare_metadata

    def prepare_without(model: Any, vocab_only: bool) -> None:
        model.set_vocab = lambda: model.gguf_writer.add_tokenizer_model("none")
        prepare(model, vocab_only)
        model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])

    base.TextModel.prepare_metadata = prepare_without


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    source, pre_tokenizer, folder, out = sys.argv[1:]
    sys.path[:0] = [source, f"{source}/gguf-py"]
    converter = importlib.import_module("convert_hf_to_gguf")
    base = importlib.import_module("conversion.base")
    base.TextModel.get_vocab_base_pre = lambda *_: pre_tokenizer
    sys.argv[1:] = [folder, "--outfile", out, "--outtype", "f16"]
    if pre_tokenizer == "none":
        leave_vocabulary_out(base, folder)
    else:
        sys.argv.append("--sentence-transformers-dense-modules")
    converter.main()
