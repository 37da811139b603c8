#include "engine/draft_vocabulary.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer.h"

namespace shoal {
namespace {

std::optional<Tokenizer> tokenizer_of(const OpenedModel& opened) {
  return Tokenizer::load_from(opened.tokenizer_folder, opened.model->tokenizer_options());
}

// Models of one family add or rename special tokens. That only makes a rare draft token wrong.
void require_same_pieces(const Tokenizer& target, const Tokenizer& draft, int64_t count) {
  for (int32_t id = 0; id < count; ++id) {
    const std::string wanted = target.bytes_of(id);
    const std::string found = draft.bytes_of(id);
    if (found == wanted || found.empty() || wanted.empty() || target.is_special(id) || draft.is_special(id)) {
      continue;
    }
    fail(
        "its tokenizer is not the model's: token {} is {} in it, but {} in the model; choose a draft model "
        "of the same family",
        id, as_json_string(found), as_json_string(wanted));
  }
}

}  // namespace

void require_same_tokens(const OpenedModel& target) {
  // Models pad their vocabularies to different multiples, by fewer ids than this.
  constexpr int64_t kMaxPadding = 1024;
  if (target.draft == nullptr) return;
  const std::optional<Tokenizer> own = tokenizer_of(target);
  blaming("--draft-model " + target.draft->options.model, [&] {
    const int64_t own_size = target.model->description().vocabulary_size;
    const int64_t draft_size = target.draft->model->description().vocabulary_size;
    if (const std::optional<Tokenizer> draft = tokenizer_of(*target.draft); own && draft) {
      require_same_pieces(*own, *draft, std::min(own_size, draft_size));
    } else if (std::abs(own_size - draft_size) > kMaxPadding) {
      fail("its vocabulary has {} tokens, but the model's has {}; choose a draft model of the same family",
           draft_size, own_size);
    }
  });
}

}  // namespace shoal
