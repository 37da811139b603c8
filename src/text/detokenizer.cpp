#include "text/detokenizer.h"

#include <algorithm>

#include "text/vocabulary.h"

namespace shoal {

struct Detokenizer::State {
  const Vocabulary* vocabulary;
  bpe::Decoder decoder;
  bool skip_special_tokens;
  std::span<const int32_t> kept;
};

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens, bool continues)
    : state_(std::make_unique<State>(
          State{tokenizer.vocabulary_.get(),
                continues ? *tokenizer.mid_text_decoder_ : tokenizer.vocabulary_->new_decoder(),
                skip_special_tokens})) {}

Detokenizer::Detokenizer(Detokenizer&& other) noexcept = default;
Detokenizer& Detokenizer::operator=(Detokenizer&& other) noexcept = default;
Detokenizer::~Detokenizer() = default;

void Detokenizer::keep(std::span<const int32_t> ids) { state_->kept = ids; }

std::string Detokenizer::push(int32_t id) {
  const bool skips = state_->skip_special_tokens && std::ranges::count(state_->kept, id) == 0;
  const std::string_view piece = state_->vocabulary->piece(id, skips);
  return piece.empty() ? std::string() : state_->decoder.push(piece);
}

std::string Detokenizer::finish() { return state_->decoder.finish(); }

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, skip_special_tokens);
  std::string text;
  for (const int32_t id : ids) text += detokenizer.push(id);
  return text + detokenizer.finish();
}

}  // namespace shoal
