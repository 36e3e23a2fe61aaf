"""Times llama.cpp's library on the CPU by llama-bench's method, and prints the rates as JSON.

compare.py runs this, because llama-cpp-python builds no llama-bench.
"""

import argparse
import json
import platform
import random
import sys
import time

import llama_cpp as llama


def require_native_build() -> None:
    features = llama.llama_print_system_info().decode()
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    wanted = "AVX2 = 1" if on_x86 else "NEON = 1"
    if wanted not in features:
        sys.exit(f"this llama.cpp is no fair peer: it lacks {wanted} ({features})")


def rate(model: object, arguments: argparse.Namespace, count: int, step: int) -> float:
    """Tokens a second for `count` tokens, `step` at a time."""
    options = llama.llama_context_default_params()
    options.n_ctx = count
    options.n_threads = options.n_threads_batch = arguments.t
    options.flash_attn_type = (
        llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        if arguments.fa
        else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    )
    context = llama.llama_init_from_model(model, options)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    tokens = random.Random(0).choices(range(vocabulary), k=count)
    step = min(step, options.n_batch)
    chunks = [tokens[start : start + step] for start in range(0, count, step)]
    arrays = [(llama.llama_token * len(chunk))(*chunk) for chunk in chunks]
    # These ask for the logits of their last token only.
    batches = [llama.llama_batch_get_one(array, len(array)) for array in arrays]

    def seconds(steps: int) -> float:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        started = time.perf_counter()
        for batch in batches[:steps]:
            if llama.llama_decode(context, batch):
                sys.exit("llama_decode failed")
            llama.llama_synchronize(context)
        return time.perf_counter() - started

    if not arguments.first_token:
        seconds(1)
    elapsed = seconds(len(batches))
    llama.llama_free(context)
    return count / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", required=True)
    for flag in ("-p", "-n", "-t", "-fa"):
        parser.add_argument(flag, type=int, required=True, help="as in llama-bench")
    parser.add_argument(
        "--first-token", action="store_true", help="skip the step of warm-up"
    )
    arguments = parser.parse_args()

    started = time.perf_counter()
    llama.llama_backend_init()
    require_native_build()
    options = llama.llama_model_default_params()
    options.n_gpu_layers = 0
    model = llama.llama_model_load_from_file(arguments.m.encode(), options)
    if not model:
        sys.exit(f"llama.cpp cannot load {arguments.m}")
    report: dict[str, object] = {"build": f"llama-cpp-python {llama.__version__}"}
    if arguments.p:
        report["prefill"] = rate(model, arguments, arguments.p, step=arguments.p)
    if arguments.n:
        report["decode"] = rate(model, arguments, arguments.n, step=1)
    report["seconds"] = time.perf_counter() - started
    print(json.dumps(report))


if __name__ == "__main__":
    main()
