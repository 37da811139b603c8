#include "apps/cli/synthetic_tokenizer.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "text/chat_template.h"

namespace shoal::cli {

void write_synthetic_text(const StandInText& text, const Path& folder) {
  if (!text.chat_template.empty() && !ChatTemplate::load(folder)) {
    write_file(folder / "chat_template.jinja", text.chat_template);
  }
  if (path_exists(folder / "tokenizer.json") || path_exists(folder / "tokenizer.model")) return;

  constexpr int64_t kBytes = 256;
  if (text.size < kBytes + std::ssize(text.placed) + std::ssize(text.others)) return;
  std::map<int64_t, std::string> special = text.placed;
  int64_t free_id = text.size - 1;
  for (const std::string& token : text.others) {
    while (!special.emplace(free_id, token).second) --free_id;
  }
  Json vocabulary;
  Json added;
  for (const auto& [id, token] : special) {
    vocabulary[token] = id;
    added.push_back({{"id", id},
                     {"content", token},
                     {"special", true},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false}});
  }
  for (int64_t id = 0, bytes = 0; id < text.size; ++id) {
    if (!special.contains(id)) {
      vocabulary[bytes < kBytes ? fmt::format("<0x{:02X}>", bytes++) : fmt::format(" w{}", id)] = id;
    }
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
