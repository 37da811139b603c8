#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/eval/data/dataset.h"

namespace shoal::eval {

// What stands before each item's prompt: the system message, the description and the solved examples. In a
// chat, the examples are earlier turns. A raw prompt gets them as paragraphs.
class Preamble {
 public:
  // Chooses the examples of all items. Without a chat format, every prompt is raw.
  Preamble(const Task& task, const GenerationOptions& defaults, const Dataset& dataset, bool has_chat_format);

  // Of the examples' file, if there is one.
  std::optional<std::string> digest() const;
  // Safe to call from several threads.
  Request request_of(const Item& item, int64_t index) const;

 private:
  void choose_examples(const Task& task, const Dataset& dataset);
  std::vector<Item> examples_of(int64_t index) const;

  std::string system_;
  std::optional<std::string> delimiter_;
  bool has_chat_format_;
  int64_t count_;
  std::unique_ptr<const Dataset> examples_;
  std::vector<int32_t> chosen_;  // `count_` for each item; -1 is none
};

}  // namespace shoal::eval
