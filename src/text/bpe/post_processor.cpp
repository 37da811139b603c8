#include "text/bpe/post_processor.h"

#include <string>
#include <utility>

#include "base/error.h"
#include "text/bpe/tokenizer_file.h"

namespace shoal::bpe {

PostProcessor::PostProcessor(const JsonObject& tokenizer) {
  bool has_template = false;
  for (const JsonObject& step : steps_of(tokenizer, "post_processor", "processors")) {
    const auto type = step.required<std::string>("type");
    if (type == "ByteLevel") continue;  // It only adjusts character offsets, which we do not keep.
    if (type != "TemplateProcessing" || std::exchange(has_template, true)) {
      refuse_type(step, "one TemplateProcessing, ByteLevel and Sequence");
    }
    read_template(step);
  }
}

void PostProcessor::read_template(const JsonObject& step) {
  int texts = 0;
  for (const JsonObject& item : step.list<JsonObject>("single")) {
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    const auto name = item.required<JsonObject>("SpecialToken").required<std::string>("id");
    const auto token = step.object("special_tokens").required<JsonObject>(name);
    for (const int64_t id : token.list<int64_t>("ids")) {
      if (id < 0 || id > kMaxTokenId) token.reject("ids", fmt::format("must be from 0 to {}", kMaxTokenId));
      (texts == 0 ? before_ : after_).push_back(static_cast<int32_t>(id));
    }
  }
  if (texts != 1) step.reject("single", "must hold exactly one Sequence");
}

std::vector<int32_t> PostProcessor::apply(std::vector<int32_t> ids) const {
  ids.insert(ids.begin(), before_.begin(), before_.end());
  ids.insert(ids.end(), after_.begin(), after_.end());
  return ids;
}

}  // namespace shoal::bpe
