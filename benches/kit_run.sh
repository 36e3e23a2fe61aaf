#!/usr/bin/env bash
# Tests and measures Sconce on this machine's GPU. benches/kit.py packs it as run.sh.
#
# Usage: run.sh [RESULTS_FOLDER [PART...]]    Parts: doctor bench verify cuda peer tune
# shellcheck disable=SC2329 # Each part is called by its name.
set -u

kit=$(cd "$(dirname "$0")" && pwd)
results=${1:-sconce-results}
parts=("${@:2}")
[[ ${#parts[@]} -gt 0 ]] || parts=(doctor bench verify cuda peer tune)
deadline=${SCONCE_KIT_SECONDS:-560}
for part in "${parts[@]}"; do
    if [[ ! $part =~ ^(doctor|bench|verify|cuda|peer|tune)$ ]]; then
        echo "there is no part \`$part\`. Choose from doctor, bench, verify, cuda, peer and tune" >&2
        exit 2
    fi
done
mkdir -p "$results" && scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
report=$results/report.txt
summary=()
status=0
# What is tuned and compiled here stays out of the machine's own cache.
export XDG_CACHE_HOME=$scratch/cache
export LD_LIBRARY_PATH=$kit/loaders${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# NVRTC comes from the machine's toolkit, or from Python's package of it.
for folder in /usr/local/cuda/lib64 /usr/{,local/}lib/python3*/*-packages/nvidia/cuda_nvrtc/lib; do
    [[ ! -d $folder ]] || LD_LIBRARY_PATH+=:$folder
done
device=gpu

say() { printf '%s\n' "$@" | tee -a "$report"; }

# step SECONDS NAME COMMAND...
step() {
    local limit=$1 name=$2 started=$SECONDS code=1 outcome=skipped
    ((limit < deadline - SECONDS)) || limit=$((deadline - SECONDS))
    if ((limit > 0)); then
        say "" "== $name"
        timeout --foreground --kill-after=5 "$limit" "${@:3}" 2>&1 </dev/null | tee -a "$report" "$scratch/last"
        code=${PIPESTATUS[0]}
        case $code in
            0) outcome=passed ;;
            124 | 137) outcome="out of time" ;;
            *) outcome=FAILED ;;
        esac
    fi
    summary+=("$(printf '%-12s %4d s  %s' "$outcome" $((SECONDS - started)) "$name")")
    ((code == 0)) || status=1
    return "$code"
}

find_adapter() {
    step 90 "the adapter" "$kit/sconce" bench --device gpu --synthetic llama-3.2-1b:Q4_0 --layers 1 -p 0 -n 0 -r 1
}

# Containers may mount a driver where the loaders do not look.
use_local_drivers() {
    local IFS=: vulkan=(/usr/local/*/share/vulkan/icd.d/*.json) egl=(/usr/local/*/share/glvnd/egl_vendor.d/*.json)
    [[ -e ${vulkan[0]} && -z ${VK_DRIVER_FILES:-} ]] || return 1
    export VK_DRIVER_FILES="${vulkan[*]}"
    [[ ! -e ${egl[0]} ]] || export __EGL_VENDOR_LIBRARY_FILENAMES="${egl[*]}"
}

on_software() { grep -q ', software' "$scratch/last"; }

run_doctor() {
    step 180 "$device doctor" "$kit/sconce" doctor --device "$device"
}

run_bench() {
    for model in "${measured[@]}"; do
        step 90 "$device bench $model" "$kit/sconce" bench --device "$device" -ngl 999 --synthetic "$model" "${cut[@]}" \
            "${sizes[@]}" --profile --trace "$results/trace-$device-${model%:*}.json"
    done
}

run_verify() {
    for model in "${verified[@]}"; do
        step 75 "$device verify ${model%:*}" "$kit/sconce" verify --device "$device" --synthetic "${model%:*}" \
            --layers "${model##*:}" --depth "$depth"
    done
}

# The same three again. Its targets are 60% of the bandwidth in decoding, and 1.5 times the prefill of `gpu`.
run_cuda() {
    local device=cuda refusal
    if ! refusal=$("$kit/sconce" bench --device cuda --synthetic llama-3.2-1b:Q4_0 --layers 1 -p 0 -n 0 -r 1 2>&1 >/dev/null); then
        summary+=("CUDA is left out: ${refusal#error: }")
        return
    fi
    run_doctor
    run_bench
    run_verify
}

# Last, so that the other parts measure the defaults.
run_tune() {
    step 90 tune "$kit/sconce" tune --device gpu --seconds 45 || return
    step 90 "tuned bench ${measured[0]}" "$kit/sconce" bench --device gpu -ngl 999 --synthetic "${measured[0]}" \
        "${cut[@]}" "${sizes[@]}"
}

run_peer() {
    local peer=$kit/llama/bin/llama-bench file=$scratch/model.gguf
    [[ -x $peer ]] || peer=$(command -v llama-bench) || {
        summary+=("There is no llama-bench in the kit or on the PATH, so compare with the measured bandwidth.")
        return
    }
    for model in "${measured[@]}"; do
        step 90 "save $model" "$kit/sconce" bench --synthetic "$model" "${cut[@]}" --save "$file" &&
            step 90 "llama-bench $model" "$peer" -m "$file" -ngl 999 -fa 0,1 "${sizes[@]}"
        rm -f "$file"
    done
}

say "Sconce's kit on $(uname -srm), $(nproc) processors, $(date -u '+%F %T') UTC"
found=true
find_adapter || found=false
if { ! $found || on_software; } && use_local_drivers; then
    rm -f "$scratch/last"
    summary=() status=0 found=true
    find_adapter || found=false
fi
if on_software; then
    say "" "This is a software adapter, so the sizes are small."
    measured=(llama-3.2-1b:Q4_K_M) cut=(--layers 1) sizes=(-p 16 -n 2 -r 1)
    verified=(llama-3.2-1b:Q4_K_M:1) depth=8
    # llama.cpp must be told to accept it, and not to use what it only emulates.
    export GGML_VK_VISIBLE_DEVICES=0 GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1 GGML_VK_DISABLE_F16=1
else
    measured=(llama-3-8b:Q4_K_M gpt-oss-20b:MXFP4) cut=() sizes=(-p 512 -n 128 -r 5)
    # With enough layers for each kind of layer and each format of the mix.
    verified=(llama-3-8b:Q4_K_M:2 gpt-oss-20b:MXFP4:2 qwen-3.5-9b:Q4_0:4 gemma-3-12b:Q8_0:1) depth=160
fi
for part in "${parts[@]}"; do
    # CUDA needs no Vulkan.
    if $found || [[ $part == cuda ]]; then "run_$part"; fi
done
say "" "== Summary, after $SECONDS s" "${summary[@]}" "The results are in $results"
exit "$status"
