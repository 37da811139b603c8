// model-bench MODEL [THREADS]: decode and prefill speed of the whole engine, beside the speed of plain
// reading. Rounds interleave the three, because a shared machine's speed drifts.

#include <fmt/core.h>

#include <algorithm>

#include "bandwidth.h"
#include "checkpoint/inventory.h"
#include "core/units.h"
#include "engine/session.h"
#include "plan/footprint.h"

namespace shoal::bench {
namespace {

constexpr int kRounds = 7;
constexpr int64_t kPromptTokens = 128;
constexpr int64_t kDecodedTokens = 32;
constexpr double kDecodeTarget = 0.55;  // of the read bandwidth
constexpr double kPrefillTarget = 140;  // GOP/s

struct Work {
  double bytes_per_token = 0;    // the decoder's matrices and the head
  double prompt_operations = 0;  // in those matrices, as far as they are really computed
};

Work work_of(const std::string& name) {
  const Checkpoint checkpoint(name);
  const std::unique_ptr<Model> model = describe_model({checkpoint.config(), checkpoint.folder()});
  const TensorTable& table = model->description().tensors;
  const std::vector<Storage> storage = take_inventory(checkpoint, table).storage;
  Work work;
  const auto count = [&](const LinearSpec& linear, int64_t rows) {
    for (const TensorId id : linear.weights) {
      work.bytes_per_token += static_cast<double>(slice_bytes(table[id], storage[id], Shard()));
      work.prompt_operations += static_cast<double>(2 * rows * element_count(table[id].shape));
    }
  };
  const DecoderSpec& decoder = model->decoder();
  for (const DecoderLayerSpec& layer : decoder.layers) {
    count(layer.attention.query_key_value, kPromptTokens);
    for (const LinearSpec* linear : {&layer.attention.output, &layer.mlp.up, &layer.mlp.down}) {
      count(*linear, &layer == &decoder.layers.back() ? 1 : kPromptTokens);
    }
  }
  count(decoder.head, 1);
  return work;
}

struct Timing {
  double prefill_seconds = 0;
  double decode_seconds = 0;
};

Timing time_request(const Frontend& frontend, Coordinator& coordinator) {
  Request request = {.options = {.max_tokens = kDecodedTokens + 1, .temperature = 0, .ignore_eos = true}};
  for (int32_t i = 0; i < kPromptTokens; ++i) request.input_ids.push_back(i);
  Timing timing;
  const Stopwatch clock;
  const auto on_token = [&](std::string_view /*text*/) {
    if (timing.prefill_seconds == 0) timing.prefill_seconds = clock.seconds();
  };
  coordinator.submit(frontend.prepare(request), {on_token, [](const Result& /*result*/) {}});
  coordinator.finish();
  timing.decode_seconds = clock.seconds() - timing.prefill_seconds;
  return timing;
}

void print_row(std::string_view label, std::vector<double> values,
               std::optional<double> target = std::nullopt) {
  std::ranges::sort(values);
  const double median = values[values.size() / 2];
  fmt::print("{:<26}{:>9.2f}   ({:.2f} to {:.2f})", label, median, values.front(), values.back());
  if (target) fmt::print("   target {}: {}", *target, median >= *target ? "met" : "MISSED");
  fmt::print("\n");
}

void measure(const std::string& model, int threads, const Frontend& frontend, Coordinator& coordinator) {
  const Work work = work_of(model);
  const BandwidthProbe probe;
  time_request(frontend, coordinator);
  std::vector<double> read_rates;
  std::vector<Timing> timings;
  for (int round = 0; round < kRounds; ++round) {
    timings.push_back(time_request(frontend, coordinator));
    constexpr int kReads = 8;
    const Stopwatch clock;
    for (int i = 0; i < kReads; ++i) probe.read(threads);
    read_rates.push_back(kReads * BandwidthProbe::kBytes / clock.seconds() / 1e9);
  }
  const auto each_round = [&](auto figure) {
    std::vector<double> values(kRounds);
    for (int round = 0; round < kRounds; ++round) values[round] = figure(timings[round], read_rates[round]);
    return values;
  };
  const double decoded_gigabytes = kDecodedTokens * work.bytes_per_token / 1e9;
  fmt::print("medians of {} rounds; a token reads {:.3f} GB\n", kRounds, work.bytes_per_token / 1e9);
  print_row("plain reading, GB/s", read_rates);
  print_row("decode, tok/s", each_round([](Timing t, double) { return kDecodedTokens / t.decode_seconds; }));
  print_row("decode, GB/s",
            each_round([&](Timing t, double) { return decoded_gigabytes / t.decode_seconds; }));
  print_row("decode / reading",
            each_round([&](Timing t, double read) { return decoded_gigabytes / t.decode_seconds / read; }),
            kDecodeTarget);
  print_row("prefill of 128, tok/s",
            each_round([](Timing t, double) { return kPromptTokens / t.prefill_seconds; }));
  print_row("prefill of 128, GOP/s",
            each_round([&](Timing t, double) { return work.prompt_operations / 1e9 / t.prefill_seconds; }),
            kPrefillTarget);
}

}  // namespace
}  // namespace shoal::bench

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: model-bench MODEL [THREADS]");
  const int threads = argc > 2 ? std::stoi(argv[2]) : 2;
  shoal::Job job;
  shoal::Session session(job, {.model = argv[1], .threads = threads});
  session.run([&](shoal::Coordinator& coordinator) {
    shoal::bench::measure(argv[1], threads, session.frontend(), coordinator);
  });
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputc('\n', stderr);
  return shoal::kExitBadInput;
}
