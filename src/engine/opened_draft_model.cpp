#include "engine/opened_draft_model.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer.h"

namespace shoal {
namespace {

std::string draft_flag(const OpenedModel& target) { return "--draft-model " + *target.options.draft_model; }

std::optional<Tokenizer> tokenizer_of(const OpenedModel& opened) {
  return Tokenizer::load_from(opened.tokenizer_folder, opened.model->tokenizer_options());
}

// Models of one family add or rename special tokens. That only makes a rare draft token wrong.
void require_same_pieces(const Tokenizer& target, const Tokenizer& draft, int64_t count) {
  for (int32_t id = 0; id < count; ++id) {
    const std::string wanted = target.bytes_of(id);
    const std::string found = draft.bytes_of(id);
    if (found == wanted || found.empty() || wanted.empty() ||
        (target.is_special(id) && draft.is_special(id))) {
      continue;
    }
    fail(
        "its tokenizer is not the model's: token {} is {} in it, but {} in the model; choose a draft model "
        "of the same family",
        id, as_json_string(found), as_json_string(wanted));
  }
}

}  // namespace

std::unique_ptr<const OpenedModel> open_draft_model(const OpenedModel& target) {
  const EngineOptions& options = target.options;
  if (!options.draft_model) {
    if (options.fixed_draft_length) fail("--fixed-draft-length needs --draft-model");
    return nullptr;
  }
  if (options.draft_model->empty()) fail("--draft-model needs a folder or a model's name");
  return blaming(draft_flag(target), [&] {
    if (const ModelDescription& model = target.model->description(); model.rewinds_sequences) {
      fail("{} is a policy, whose decoding takes no draft tokens; leave the flag out", model.family);
    }
    auto draft = std::make_unique<const OpenedModel>(EngineOptions{
        .model = *options.draft_model, .quantize = options.quantize, .precision = options.precision});
    const ModelDescription& model = draft->model->description();
    if (model.rewinds_sequences) fail("{} is a policy; choose a text model", model.family);
    if (model.is_recurrent()) {
      fail(
          "it has recurrent layers, which cannot take back a rejected token; choose a model with attention "
          "in every layer");
    }
    if (draft->checkpoint.split())
      fail("it is pre-split, but one rank holds all of a draft model; give the original");
    return draft;
  });
}

void require_same_tokens(const OpenedModel& target) {
  // Models pad their vocabularies to different multiples, by fewer ids than this.
  constexpr int64_t kMaxPadding = 1024;
  if (target.draft == nullptr) return;
  const std::optional<Tokenizer> own = tokenizer_of(target);
  blaming(draft_flag(target), [&] {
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
