#include "cli/synthetic_tokenizer.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace shoal::cli {

void write_synthetic_tokenizer(const Model& model, const Path& folder) {
  constexpr int64_t kBytes = 256;
  const int64_t ordinary_tokens = model.description().vocabulary_size - 1;
  if (ordinary_tokens < kBytes) return;
  Json vocabulary;
  for (int64_t id = 0; id < ordinary_tokens; ++id) {
    vocabulary[id < kBytes ? fmt::format("<0x{:02X}>", id) : fmt::format(" w{}", id)] = id;
  }
  std::vector<std::string> special = model.input_only_tokens();
  special.insert(special.begin(), "<|endoftext|>");
  Json added;
  for (const std::string& token : special) {
    added.push_back({{"id", ordinary_tokens + added.size()},
                     {"content", token},
                     {"special", true},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false}});
  }
  const Json tokenizer = {
      {"version", "1.0"},
      {"added_tokens", added},
      {"decoder", {{"type", "ByteFallback"}}},
      {"model",
       {{"type", "BPE"}, {"byte_fallback", true}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
  write_file(folder / "tokenizer.json", tokenizer.dump());
}

}  // namespace shoal::cli
