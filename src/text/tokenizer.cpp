#include "text/tokenizer.h"

#include <utility>

#include "text/bpe/pipeline.h"
#include "text/utf8.h"

namespace shoal {

Tokenizer::Tokenizer(std::shared_ptr<const bpe::Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::load(const Path& file) {
  return Tokenizer(std::make_shared<const bpe::Pipeline>(bpe::read_tokenizer_file(file)));
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  require_valid_utf8(text, "the text");
  return pipeline_->encode(text);
}

std::vector<int32_t> Tokenizer::encode_with_special_tokens(std::string_view text) const {
  return pipeline_->post_processor().apply(encode(text));
}

std::optional<int32_t> Tokenizer::find(std::string_view token) const { return pipeline_->find(token); }

}  // namespace shoal
