"""Runs llama.cpp's own converter on a folder whose tiny vocabulary it would not recognize.

Usage: python tests/oracle/llama_converter.py LLAMA_CPP_SOURCE PRE_TOKENIZER FOLDER OUT.gguf
"""

import importlib
import sys

if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    source, pre_tokenizer, folder, out = sys.argv[1:]
    sys.path[:0] = [source, f"{source}/gguf-py"]
    converter = importlib.import_module("convert_hf_to_gguf")
    text_model = importlib.import_module("conversion.base").TextModel
    text_model.get_vocab_base_pre = lambda *_: pre_tokenizer
    sys.argv[1:] = [folder, "--outfile", out, "--outtype", "f16"]
    sys.argv.append("--sentence-transformers-dense-modules")
    converter.main()
