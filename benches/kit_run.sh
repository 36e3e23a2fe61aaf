#!/usr/bin/env bash
# Tests and measures Sconce on this machine's GPU. benches/kit.py packs it as run.sh.
#
# Usage: run.sh [RESULTS_FOLDER [PART...]]    Parts: doctor bench kernels peer verify cuda tune
# shellcheck disable=SC2329 # Each part is called by its name.
set -u

kit=$(cd "$(dirname "$0")" && pwd)
results=${1:-sconce-results}
parts=("${@:2}")
[[ ${#parts[@]} -gt 0 ]] || parts=(doctor bench kernels peer verify cuda tune)
deadline=${SCONCE_KIT_SECONDS:-560}
for part in "${parts[@]}"; do
    if [[ ! $part =~ ^(doctor|bench|kernels|peer|verify|cuda|tune)$ ]]; then
        echo "there is no part \`$part\`. Choose from doctor, bench, kernels, peer, verify, cuda and tune" >&2
        exit 2
    fi
done
mkdir -p "$results" && scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
report=$results/report.txt
summary=()
rates=()
status=0
# What is tuned and compiled here stays out of the machine's own cache.
export XDG_CACHE_HOME=$scratch/cache
unset SCONCE_KERNELS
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
        timeout --foreground --kill-after=5 "$limit" "${@:3}" 2>&1 </dev/null | tee "$scratch/last" | tee -a "$report"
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

# keep_rates MODEL RUN: from the last step. Of llama-bench's rows for a phase, the fastest counts.
keep_rates() {
    rates+=("$1 $2 $(awk '
        $1 == "prefill" && $3 == "tok/s" { best["pp"] = $2 }
        $1 == "decode" && $3 == "tok/s" { best["tg"] = $2 }
        NF > 5 && $(NF - 5) ~ /^(pp|tg)[0-9]+$/ {
            phase = substr($(NF - 5), 1, 2)
            if ($(NF - 3) > best[phase] + 0) best[phase] = $(NF - 3)
        }
        END { print best["pp"] + 0, best["tg"] + 0 }' "$scratch/last")")
}

rates_side_by_side() {
    printf '%s\n' "${rates[@]}" | sort --stable --key=1,1 | awk '
        function beside(own, peer) { return peer > 0 ? sprintf("%.2f", own / peer) : "-" }
        { rows[NR] = $0 }
        $2 == "llama.cpp" { prefill[$1] = $3; decode[$1] = $4 }
        END {
            format = "%-20s %-10s %9s %11s %9s %11s\n"
            printf format, "model", "run", "prefill", "x llama.cpp", "decode", "x llama.cpp"
            for (at = 1; at <= NR; at++) {
                split(rows[at], row)
                printf format, row[1], row[2], row[3], beside(row[3], prefill[row[1]]), row[4], beside(row[4], decode[row[1]])
            }
        }'
}

# measure MODEL RUN OPTION...
measure() {
    step 90 "$2 bench $1" "$kit/sconce" bench --device "$device" -ngl 999 --synthetic "$1" "${cut[@]}" "${sizes[@]}" \
        "${@:3}" && keep_rates "$1" "$2"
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
        measure "$model" "$device" --profile --trace "$results/trace-$device-${model%:*}.json"
    done
}

# What the defaults gain over the kernels of an adapter with fewer units.
run_kernels() {
    for kernels in integer float; do
        SCONCE_KERNELS=$kernels measure "${measured[0]}" "$kernels"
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
    measure "${measured[0]}" tuned
}

run_peer() {
    local peer=$kit/llama/bin/llama-bench file=$scratch/model.gguf
    [[ -x $peer ]] || peer=$(command -v llama-bench) || {
        summary+=("There is no llama-bench in the kit or on the PATH, so compare with the measured bandwidth.")
        return
    }
    for model in "${measured[@]}"; do
        step 90 "save $model" "$kit/sconce" bench --synthetic "$model" "${cut[@]}" --save "$file" &&
            step 90 "llama-bench $model" "$peer" -m "$file" -ngl 999 -fa 0,1 "${sizes[@]}" &&
            keep_rates "$model" llama.cpp
        rm -f "$file"
    done
}

say "Sconce's kit on $(uname -srm), $(nproc) processors, $(date -u '+%F %T') UTC"
found=true
find_adapter || found=false
if { ! $found || on_software; } && use_local_drivers; then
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
say "" "== Summary, after $SECONDS s" "${summary[@]}"
((${#rates[@]} == 0)) || say "" "Tokens a second:" "$(rates_side_by_side)"
say "" "The results are in $results"
exit "$status"
