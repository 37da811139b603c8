// Masks, biases and penalties on rows of logits, and the record of tokens that the penalties read.

#include "device/cuda/kernels/launch.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 1024;

// Until a logit of the output is written, its word holds these marks, and above them the token's count after
// the prompt.
constexpr unsigned kIsSeen = 1;
constexpr unsigned kIsBanned = 2;
constexpr unsigned kHasBias = 4;
constexpr unsigned kOneOutput = 8;

__global__ void __launch_bounds__(kThreads)
    record_tokens_kernel(const int32_t* ids, const int32_t* slots, int64_t count, int32_t* tokens) {
  const int64_t i = (int64_t{blockIdx.x} * thread_count()) + thread_index();
  if (i < count && slots[i] >= 0) tokens[slots[i]] = ids[i] < 0 ? ~ids[i] : ids[i];
}

struct History {
  __device__ int32_t at(int position) const {
    return tokens[(pages[position / kPageTokens] * kPageTokens) + (position % kPageTokens)];
  }

  // Whether the token at `last` would complete an n-gram again.
  __device__ bool ends_ngram(int last, int size) const {
    if (size == 0 || last < size - 1) return false;
    for (int back = 1; back < size; ++back) {
      if (at(last - back) != at(length - back)) return false;
    }
    return true;
  }

  const int32_t* tokens;
  const int32_t* pages;
  int length;
};

// The token must be among them.
__device__ float bias_of(const TokenBias* biases, int count, int32_t token) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = (low + high) / 2;
    (biases[middle].token <= token ? low : high) = middle;
  }
  return biases[low].bias;
}

// A block takes each row.
__global__ void __launch_bounds__(kThreads)
    adjust_kernel(Tensor logits, int first_token, AdjustedRows all, Tensor adjusted) {
  const Adjustment row = all.rows[blockIdx.x];
  const Penalties& penalties = row.penalties;
  const TokenBias* biases = all.biases + row.first_bias;
  const auto count = static_cast<int>(logits.cols);
  auto* words = static_cast<unsigned*>(adjusted.address(blockIdx.x, 0));
  for (int i = thread_index(); i < count; i += thread_count()) words[i] = 0;
  __syncthreads();

  for (int i = thread_index(); i < row.bias_count; i += thread_count()) {
    atomicOr(words + (biases[i].token - first_token), kHasBias);
  }
  const History history = {all.tokens, all.pages + row.first_page, row.length};
  for (int position = thread_index(); position < row.length; position += thread_count()) {
    const int index = history.at(position) - first_token;
    if (index < 0 || index >= count) continue;
    atomicOr(words + index,
             kIsSeen | (history.ends_ngram(position, penalties.no_repeat_ngram_size) ? kIsBanned : 0));
    if (position >= penalties.prompt_length) atomicAdd(words + index, kOneOutput);
  }
  __syncthreads();

  const auto* raw = static_cast<const float*>(logits.address(blockIdx.x, 0));
#pragma unroll 4
  for (int i = thread_index(); i < count; i += thread_count()) {
    const unsigned marks = __ldcg(words + i);
    const unsigned outputs = marks / kOneOutput;
    const bool is_masked = row.first_mask_word >= 0 && !allows_token(all.mask_words + row.first_mask_word,
                                                                     (first_token % kTokensPerMaskWord) + i);
    float logit = raw[i];
    if ((marks & kHasBias) != 0) logit += bias_of(biases, row.bias_count, first_token + i);
    if ((marks & kIsSeen) != 0) {
      logit = logit < 0 ? __fmul_rn(logit, penalties.repetition) : logit / penalties.repetition;
    }
    if (outputs > 0) {
      logit -= penalties.presence + __fmul_rn(penalties.frequency, static_cast<float>(outputs));
    }
    words[i] = __float_as_uint(is_masked || (marks & kIsBanned) != 0 ? float{kNoLogit} : logit);
  }
}

}  // namespace

void record_tokens(const Queue& queue, const int32_t* ids, const int32_t* slots, int64_t count,
                   int32_t* tokens) {
  launch<record_tokens_kernel>(queue, {ceil_div(count, kThreads)}, threads_for(count, kThreads), ids, slots,
                               count, tokens);
}

void adjust_logits(const Queue& queue, Tensor logits, int64_t first_token, const AdjustedRows& rows,
                   Tensor adjusted) {
  launch<adjust_kernel>(queue, {logits.rows}, threads_for(logits.cols, kThreads), logits,
                        static_cast<int>(first_token), rows, adjusted);
}

}  // namespace shoal::cuda
