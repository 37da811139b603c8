// tokenizer-bench MODEL TEXT_FILE: loading a model's tokenizer, encoding the text, and streaming it back.

#include "micro_bench.h"
#include "models/registry.h"
#include "text/detokenizer.h"

namespace shoal::bench {
namespace {

void run(Job& job, const std::vector<std::string>& words) {
  if (words.size() != 2) fail("usage: tokenizer-bench MODEL TEXT_FILE");
  const DescribedModel described({.model = words[0]});
  const auto load = [&] {
    std::optional<Tokenizer> loaded =
        Tokenizer::load_from(described.tokenizer_folder, described.model->tokenizer_options());
    if (!loaded) fail("{}: has no tokenizer", words[0]);
    return *std::move(loaded);
  };
  const Tokenizer tokenizer = load();
  const std::string text = read_file(words[1]);
  const std::vector<int32_t> ids = tokenizer.encode(text);
  const auto report = [&](benchmark::State& state) {
    report_rate(state, "MB", static_cast<double>(text.size()) / 1e6);
    report_rate(state, "tokens", static_cast<double>(ids.size()));
  };

  add("load", [&](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) load();
  });
  add("encode", [&](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(tokenizer.encode(text));
    report(state);
  });
  add("stream", [&](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) {
      Detokenizer detokenizer(tokenizer, true, false);
      for (const int32_t id : ids) benchmark::DoNotOptimize(detokenizer.push(id));
    }
    report(state);
  });
  run_benchmarks(job);
}

}  // namespace
}  // namespace shoal::bench

int main(int argc, char** argv) { return shoal::bench::run_program(argc, argv, shoal::bench::run); }
