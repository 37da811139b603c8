#include "apps/runs/migration.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "engine/request_keys.h"
#include "image/image.h"

namespace shoal {
namespace {

// Version 1 knew an image by its size and its two ends.
std::string digest_of_ends(const std::vector<std::string>& sources) {
  constexpr int64_t kEndBytes = 4096;
  std::string samples;
  for (const std::string& source : sources) {
    std::error_code absent;
    if (is_url(source) || !std::filesystem::is_regular_file(file_of(source), absent)) continue;
    const File file = File::open(file_of(source));
    const int64_t size = file.size();
    samples += std::to_string(size) + file.text_at(0, kEndBytes) +
               file.text_at(std::max(size - kEndBytes, kEndBytes), kEndBytes);
  }
  return samples.empty() ? "" : digest_of(samples);
}

bool was_ignored(const std::string& key) {
  constexpr auto kObeyed = std::to_array<std::string_view>({"id",
                                                            "prompt",
                                                            "messages",
                                                            "input_ids",
                                                            "images",
                                                            "raw",
                                                            "max_tokens",
                                                            "temperature",
                                                            "top_p",
                                                            "top_k",
                                                            "seed",
                                                            "repetition_penalty",
                                                            "stop",
                                                            "stop_repeats",
                                                            "ignore_eos",
                                                            "top_logprobs",
                                                            "prompt_logprobs",
                                                            "return_prompt_ids",
                                                            "skip_special_tokens",
                                                            "enable_thinking",
                                                            "template_version",
                                                            "table_format",
                                                            "min_pixels",
                                                            "max_pixels"});
  return std::ranges::count(line_keys(), key) > 0 && std::ranges::count(kObeyed, key) == 0;
}

}  // namespace

std::optional<Journal::Record> migrate_record(Journal::Record record, const JsonObject& line,
                                              const ItemToMigrate& item, const Journal& journal,
                                              const ImageFiles& images) {
  if (std::ranges::any_of(item.keys, was_ignored)) return std::nullopt;
  if (record.is_failed) return record;
  if (record.images != digest_of_ends(item.images)) {
    if (record.images.empty()) return std::nullopt;
    journal.refuse_images(item.place);
  }
  const bool is_cut = !item.request.observation && line.get<std::string>("finish_reason", "") == "length";
  if (is_cut && item.request.options.max_tokens != std::ssize(line.token_ids("token_ids"))) {
    return std::nullopt;
  }
  record.images = images.digest(item.images);
  return record;
}

}  // namespace shoal
