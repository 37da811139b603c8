# shellcheck shell=bash disable=SC2154 # gpu-check.sh sets the options
# The stages of gpu-check.sh. Each runs in a shell of its own, and ends at the first command that fails.

skipped=77 # as an exit code
data=$root/tests/data

skip() {
  echo "skipped: $*"
  exit "$skipped"
}

# Ranks for what needs several.
several() { echo $((ranks > 1 ? ranks : 2)); }

# suite COMMAND...: a GoogleTest program passes even if it skipped its cases for want of a GPU, or had none.
suite() {
  local log=$folder/suite.log
  "$@" --gtest_brief=1 --gtest_color=no 2>&1 | tee "$log"
  grep -qE 'PASSED +\] [1-9]' "$log"
  if grep -q SKIPPED "$log"; then return 1; fi
}

stage_host() {
  uname -srm
  nvidia-smi --query-gpu=index,name,compute_cap,memory.total,memory.used,driver_version --format=csv 2>/dev/null ||
    echo "no answer from nvidia-smi"
  "${with_libraries[@]}" ldd "$programs/../lib/libshoal_cuda.so" | grep -E 'cublas|nccl|not found' || true
  NCCL_DEBUG=${NCCL_DEBUG:-VERSION} on_ranks "$ranks" shoal generate --device cuda --model "$data/gemma3/model" \
    --prompt Hi --max-tokens 1 --json
}

stage_suites() {
  echo "-- operations, on each GPU"
  suite on_ranks "$ranks" device-test --gtest_filter='*/Gpu*'
  echo "-- communicator, on $(several) ranks"
  suite on_ranks "$(several)" collectives-test --gtest_filter='*/Gpu*'
}

# sanitize TOOL CASES
sanitize() {
  local sanitizer
  sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
    skip "compute-sanitizer, of the CUDA toolkit, is not on PATH"
  if $rehearses; then skip "compute-sanitizer needs a real GPU"; fi
  echo "-- $1"
  suite "${with_libraries[@]}" "$sanitizer" --tool "$1" --error-exitcode 1 --print-limit 20 --kernel-name kns=shoal \
    "$programs/device-test" --gtest_filter="$2"
}

stage_memcheck() { sanitize memcheck '*/Gpu*'; }

stage_racecheck() {
  sanitize synccheck '*/Gpu_fast'
  sanitize racecheck '*/Gpu_fast:*Attention*/Gpu_f32'
}

stage_references() {
  local count family layout precision tp pp
  count=$(several)
  local layouts=("1 1" "$count 1")
  ((count % 2 == 1)) || layouts+=("$((count / 2)) 2")
  for family in molmo gemma3 qwen3_5 cogvlm paddleocr-vl; do
    [[ -d $data/$family ]] || continue # a bundle has room for three
    alone reference-check requests "$data/$family" >"$folder/requests.jsonl"
    for layout in "${layouts[@]}"; do
      read -r tp pp <<<"$layout"
      for precision in f32 fast; do
        echo "-- $family, tp $tp, pp $pp, $precision"
        rm -f "$folder/results.jsonl"
        on_ranks $((tp * pp)) shoal generate --device cuda --model "$data/$family/model" --tp "$tp" --pp "$pp" \
          --precision "$precision" --input "$folder/requests.jsonl" --output "$folder/results.jsonl" \
          2>"$folder/run.log" || { cat "$folder/run.log" && return 1; }
        alone reference-check "$precision" "$data/$family" "$folder/results.jsonl"
      done
    done
  done
}

stage_kernels() { on_ranks "$ranks" gpu-kernel-bench; }

full_size_model() { $rehearses && echo "$folder/molmo-tiny" || echo "$folder/molmo-72b"; }

stage_synth() {
  local config=$data/full-size/molmo
  if $rehearses; then config=$data/molmo/model; fi
  # `synth` names its folder only when it is complete.
  [[ ! -d $(full_size_model) ]] || { echo "$(full_size_model) is there already" && return; }
  rm -rf "$(full_size_model)".partial-*
  alone shoal synth --model "$config" --output "$(full_size_model)"
}

stage_full_size() {
  [[ -d $(full_size_model) ]] || skip "the stage synth comes first"
  on_ranks "$ranks" gpu-model-bench "$(full_size_model)"
  echo "-- an image"
  on_ranks "$ranks" shoal generate --device cuda --model "$(full_size_model)" --image "$data/molmo/images/large.png" \
    --prompt "Point to the door." --max-tokens 16 --ignore-eos --json
}
