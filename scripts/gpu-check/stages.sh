# shellcheck shell=bash disable=SC2154 # gpu-check.sh sets the options
# The other stages of gpu-check.sh. Each runs in a shell of its own, as a list of cases.

own_data=$root/tests/data

# Ranks for what needs several.
several() { echo $((ranks > 1 ? ranks : 2)); }

may_use_mpi() { ! $is_quick || ((ranks > 1)); }

stage_host() {
  echo "$(uname -srm), $(nproc) cores, $(df -h --output=avail "$folder" | awk 'END{print $1}') of disk free"
  timeout --foreground 15 nvidia-smi --format=csv \
    --query-gpu=index,name,compute_cap,memory.total,memory.used,driver_version 2>/dev/null ||
    echo "no answer from nvidia-smi"
  "${with_libraries[@]}" ldd "$programs/../lib/libshoal_cuda.so" | grep -E 'cublas|nccl|not found' || true
  export NCCL_DEBUG=${NCCL_DEBUG:-VERSION}
  check "one token" on_ranks "$ranks" shoal generate --device cuda --model "$own_data/gemma3/model" \
    --prompt Hi --max-tokens 1 --json
}

# suite COMMAND...: a GoogleTest program passes even if it skipped its cases for want of a GPU, or had none.
suite() {
  local log=$folder/suite.log
  "$@" --gtest_brief=1 --gtest_color=no 2>&1 | tee "$log"
  grep -qE 'PASSED +\] [1-9]' "$log"
  if grep -q SKIPPED "$log"; then return 1; fi
}

stage_suites() {
  # A CUDA error spoils the rest of its process, so each precision has its own.
  check "operations in fast, on each GPU" suite on_ranks "$ranks" device-test --gtest_filter='*/Gpu*-*/Gpu_f32*'
  check "operations in f32, on each GPU" suite on_ranks "$ranks" device-test --gtest_filter='*/Gpu_f32*'
  may_use_mpi || return 0
  check "communicator, on $(several) ranks" suite on_ranks "$(several)" collectives-test --gtest_filter='*/Gpu*'
}

# sanitize TOOL CASES
sanitize() {
  local sanitizer
  sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
    skip "compute-sanitizer, of the CUDA toolkit, is not on PATH"
  if $rehearses; then skip "compute-sanitizer needs a real GPU"; fi
  # Shoal checks each call's result itself, and every wait of its own gets "not ready" for an answer.
  check "$1" suite "${with_libraries[@]}" "$sanitizer" --tool "$1" --error-exitcode 1 --report-api-errors no \
    --print-limit 20 --kernel-name kns=shoal "$programs/device-test" --gtest_filter="$2"
}

stage_memcheck() { sanitize memcheck '*/Gpu*'; }

stage_racecheck() {
  sanitize synccheck '*/Gpu_fast'
  sanitize racecheck '*/Gpu_fast:*Attention*/Gpu_f32'
}

stage_kernels() { check "Molmo-72B's shapes" on_ranks "$ranks" gpu-kernel-bench; }

stage_bitsandbytes() {
  local reason peer=(python3 -u "$root/bench/bitsandbytes_peer.py" --beside "$logs/kernels.log")
  ! $rehearses || peer+=(--rehearse)
  if command -v python3 >/dev/null; then
    check "its nf4 kernels" "${peer[@]}"
    reason=$(sed -n 's/^not timed: //p' "$logs/$stage.log")
  else
    reason="there is no python3"
  fi
  [[ -n $reason ]] || return 0
  echo "$reason" >"$logs/$stage.notes"
  exit "$unavailable"
}

# Sets $layers, which is empty for all of them, and $model.
choose_full_size_model() {
  if $is_quick; then : "${layers:=$($rehearses && echo 2 || echo 16)}"; fi
  model=$folder/molmo-$($rehearses && echo tiny || echo 72b)${layers:+-$layers-layers}
}

stage_synth() {
  local model config=$own_data/full-size/molmo
  ! $rehearses || config=$own_data/molmo/model
  choose_full_size_model
  # `synth` names its folder only when it is complete.
  [[ ! -d $model ]] || { echo "$model is there already" && return; }
  rm -rf "$model".partial-*
  check "${model##*/}" alone shoal synth --model "$config" --output "$model" ${layers:+--layers "$layers"}
}

stage_full_size() {
  local model
  choose_full_size_model
  [[ -d $model ]] || skip "there is no ${model##*/}; the stage synth comes first"
  [[ -z $layers ]] || note "the model has $layers layers"
  check "speed and memory" on_ranks "$ranks" gpu-model-bench "$model"
  check "an image" on_ranks "$ranks" shoal generate --device cuda --model "$model" \
    --image "$own_data/molmo/images/large.png" --prompt "Point to the door." --max-tokens 16 --ignore-eos --json
}
