# shellcheck shell=bash disable=SC2154,SC2034 # gpu-check.sh sets the options, and launch.sh reads the time limit
# The stages of gpu-check.sh that compare the results of tiny models.

stored_families=(molmo gemma3 qwen3_5 cogvlm paddleocr-vl cogwam)

# find_data NAME: prints the path of that folder of test data. A bundle may lie anywhere inside a checkout.
find_data() {
  local place above=$root places=(${data:+"$data"} "$root/tests/data" "$root/build")
  while [[ -n $above ]]; do
    above=${above%/*}
    places+=("$above/tests/data")
  done
  for place in "${places[@]}" tests/data; do
    [[ ! -d $place/$1 ]] || { realpath "$place/$1" && return; }
  done
  return 1
}

# Prints "TP PP" for each way to split a model.
split_layouts() {
  local count
  count=$(several)
  echo "$count 1"
  ((count % 2 == 1)) || echo "$((count / 2)) 2"
}

# A tiny model takes seconds on a GPU, so one that hangs need not cost the later ones their turn.
limit_tiny_models() {
  program_seconds=120
  may_use_mpi || program_seconds=$(scaled 30)
}

# compare REFERENCE PRECISION TP PP [FLAG...]: leaves the results in $results.
compare() {
  local reference=$1 precision=$2 tp=$3 pp=$4 flags=("${@:5}") verb=generate status=0 judge=(alone reference-check)
  ! $rehearses || judge+=(--first-case)
  [[ $reference != */cogwam ]] || verb=act
  [[ ! -e $reference/flags ]] || mapfile -t -O "${#flags[@]}" flags <"$reference/flags"
  "${judge[@]}" requests "$reference" >"$folder/requests.jsonl"
  rm -f "$results" "$results.journal"
  on_ranks $((tp * pp)) shoal "$verb" --device cuda --model "$reference/model" --tp "$tp" --pp "$pp" \
    --precision "$precision" --input "$folder/requests.jsonl" --output "$results" "${flags[@]}" || status=$?
  # After exit code 1, the results say which request failed and why.
  ((status > 1)) || "${judge[@]}" "$precision" "$reference" "$results"
  return "$status"
}

# check_precisions REFERENCE TP PP
check_precisions() {
  local precision precisions=(fast f32)
  # Its mean error is within the limit over all cases, as test_cuda.py checks, but not on the first one alone.
  if $rehearses && [[ $1 == */qwen3_5 ]]; then
    echo "-- qwen3_5 is not rehearsed in fast"
    precisions=(f32)
  fi
  for precision in "${precisions[@]}"; do
    check "${1##*/}, tp $2, pp $3, $precision" compare "$1" "$precision" "$2" "$3"
  done
}

stage_references() {
  local name found reference layout layouts stored=() generated=() results=$folder/results.jsonl
  limit_tiny_models
  for name in "${stored_families[@]}"; do
    if found=$(find_data "$name"); then
      stored+=("$found")
    else
      lacks "$name was not found; give a checkout's tests/data as --data"
    fi
  done
  if found=$(find_data generated-references); then
    generated=("$found"/*/)
  else
    lacks "the other families and formats were not found; run scripts/write-references.sh"
  fi

  for reference in "${stored[@]}" "${generated[@]%/}"; do check_precisions "$reference" 1 1; done
  if found=$(find_data molmo); then
    check "molmo, one request at a time, fast" compare "$found" fast 1 1 --max-num-seqs 1
  fi
  ! $is_quick || return 0
  mapfile -t layouts < <(split_layouts)
  for layout in "${layouts[@]}"; do
    for reference in "${stored[@]}"; do check_precisions "$reference" "${layout% *}" "${layout#* }"; done
  done
}

# compare_bits REFERENCE TP PP [FLAG...]: the first results that match the reference are what the others must equal.
compare_bits() {
  compare "$1" fast "$2" "$3" --reproducible "${@:4}"
  if [[ ! -e $first_results ]]; then
    cp "$results" "$first_results"
  elif cmp "$first_results" "$results"; then
    echo "equal to the first results, bit for bit"
  else
    echo "error: the results differ from the first ones"
    diff "$first_results" "$results" | grep -m 1 '^<' | cut -c 1-1000 || true
    diff "$first_results" "$results" | grep -m 1 '^>' | cut -c 1-1000 || true
    return 1
  fi
}

stage_reproducible() {
  local molmo layout layouts results=$folder/results.jsonl first_results=$folder/first-results.jsonl
  limit_tiny_models
  molmo=$(find_data molmo) || skip "molmo was not found; give a checkout's tests/data as --data"
  rm -f "$first_results"
  check "molmo, tp 1, pp 1" compare_bits "$molmo" 1 1
  check "molmo, tp 1, pp 1, in small steps" compare_bits "$molmo" 1 1 --max-num-batched-tokens 7 --max-num-seqs 2
  may_use_mpi || return 0
  mapfile -t layouts < <(split_layouts)
  for layout in "${layouts[@]}"; do
    check "molmo, tp ${layout% *}, pp ${layout#* }" compare_bits "$molmo" "${layout% *}" "${layout#* }"
  done
}
