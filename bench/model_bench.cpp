// model-bench MODEL [THREADS]: decode and prefill speed of the whole engine, beside the speed of plain
// reading. Rounds interleave the three, because a shared machine's speed drifts.

#include <fmt/core.h>

#include "bandwidth.h"
#include "checkpoint/inventory.h"
#include "core/units.h"
#include "engine/session.h"
#include "figures.h"
#include "plan/footprint.h"
#include "requests.h"

namespace shoal::bench {
namespace {

constexpr int kRounds = 7;
constexpr int64_t kPromptTokens = 128;
constexpr int64_t kDecodedTokens = 32;
constexpr int64_t kBatch = 16;
constexpr double kBatchTarget = 0.85;   // of the prefill rate
constexpr double kDecodeTarget = 0.55;  // of the read bandwidth
constexpr double kPrefillTarget = 140;  // GOP/s

struct Work {
  double bytes_per_token = 0;  // the decoder's matrices and the head
  double operations_per_token = 0;
  double prompt_operations = 0;  // in those matrices, as far as they are really computed
};

Work work_of(const std::string& name) {
  const auto [checkpoint, model, tokenizer_folder] = DescribedModel({.model = name});
  const TensorTable& table = model->description().tensors;
  const std::vector<Storage> storage = take_inventory(checkpoint, table).storage;
  Work work;
  const auto count = [&](const LinearSpec& linear, int64_t rows) {
    for (const TensorId id : linear.weights) {
      work.bytes_per_token += static_cast<double>(slice_bytes(table[id], storage[id], Shard()));
      work.operations_per_token += static_cast<double>(2 * element_count(table[id].shape));
      work.prompt_operations += static_cast<double>(2 * rows * element_count(table[id].shape));
    }
  };
  const DecoderSpec& decoder = model->decoder();
  for (const DecoderLayerSpec& layer : decoder.layers) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.attention);
    const auto* delta_rule = std::get_if<DeltaRuleSpec>(&layer.attention);
    count(attention != nullptr
              ? fuse({attention->query_key_value, attention->gated_query.value_or(LinearSpec())})
              : delta_rule->input,
          kPromptTokens);
    for (const LinearSpec* linear :
         {attention != nullptr ? &attention->output : &delta_rule->output, &layer.mlp.up, &layer.mlp.down}) {
      count(*linear, &layer == &decoder.layers.back() ? 1 : kPromptTokens);
    }
  }
  count(decoder.head, 1);
  return work;
}

void measure(const std::string& model, int threads, const Frontend& frontend, Coordinator& coordinator) {
  const Work work = work_of(model);
  const Load load = {1, kPromptTokens, kDecodedTokens};
  const BandwidthProbe probe;
  std::vector<double> batch_rates;
  time_requests(load, frontend, coordinator);
  std::vector<double> read_rates;
  std::vector<Timing> timings;
  for (int round = 0; round < kRounds; ++round) {
    timings.push_back(time_requests(load, frontend, coordinator));
    batch_rates.push_back(time_requests({kBatch, 1, 8}, frontend, coordinator).decode_rate);
    constexpr int kReads = 8;
    const Stopwatch clock;
    for (int i = 0; i < kReads; ++i) probe.read(threads);
    read_rates.push_back(kReads * BandwidthProbe::kBytes / clock.seconds() / 1e9);
  }
  const auto each_round = [&](auto value_of) {
    std::vector<double> values(kRounds);
    for (int round = 0; round < kRounds; ++round) values[round] = value_of(timings[round], read_rates[round]);
    return values;
  };
  const double token_gigabytes = work.bytes_per_token / 1e9;
  fmt::print("medians of {} rounds; a token reads {:.3f} GB\n", kRounds, token_gigabytes);
  print_row("plain reading, GB/s", read_rates);
  print_row("decode, tok/s", each_round([](Timing t, double) { return t.decode_rate; }));
  print_row("decode, GB/s", each_round([&](Timing t, double) { return token_gigabytes * t.decode_rate; }));
  print_row("decode / reading",
            each_round([&](Timing t, double read) { return token_gigabytes * t.decode_rate / read; }),
            kDecodeTarget);
  print_row("prefill of 128, tok/s",
            each_round([](Timing t, double) { return kPromptTokens / t.prefill_seconds; }));
  print_row("prefill of 128, GOP/s",
            each_round([&](Timing t, double) { return work.prompt_operations / 1e9 / t.prefill_seconds; }),
            kPrefillTarget);

  std::vector<double> by_tokens(kRounds);
  std::vector<double> by_operations(kRounds);
  for (int round = 0; round < kRounds; ++round) {
    const double in_prefill_time = batch_rates[round] * timings[round].prefill_seconds;
    by_tokens[round] = in_prefill_time / kPromptTokens;
    by_operations[round] = in_prefill_time * work.operations_per_token / work.prompt_operations;
  }
  print_row("decode of 16, tok/s in all", batch_rates);
  print_row("decode of 16 / prefill, tok/s", by_tokens, kBatchTarget);
  print_row("decode of 16 / prefill, GOP/s", by_operations, kBatchTarget);
}

}  // namespace
}  // namespace shoal::bench

int main(int argc, char** argv) {
  return shoal::Job::run([&](shoal::Job& job) {
    if (argc < 2) shoal::fail("usage: model-bench MODEL [THREADS]");
    const int threads = argc > 2 ? std::stoi(argv[2]) : 2;
    shoal::Session session(job, {.model = argv[1],
                                 .device = shoal::DeviceChoice::cpu,
                                 .threads = threads,
                                 .enable_prefix_caching = false});
    session.run([&](shoal::Coordinator& coordinator) {
      shoal::bench::measure(argv[1], threads, session.frontend(), coordinator);
    });
    return 0;
  });
}
