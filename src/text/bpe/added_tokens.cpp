#include "text/bpe/added_tokens.h"

#include <algorithm>

#include "text/bpe/pattern.h"
#include "text/utf8.h"

namespace shoal::bpe {
namespace {

bool is_word_character(std::string_view character) {
  // The original asks Rust's \w, which adds the two joiners to Oniguruma's.
  static const Pattern word = Pattern::regex(R"([\w\u200C\u200D])");
  return !word.find_all(character).empty();
}

bool touches_a_word(std::string_view before, std::string_view after) {
  return (!before.empty() &&
          is_word_character(before.substr(before.size() - last_character(before).length))) ||
         (!after.empty() && is_word_character(after.substr(0, first_character(after).length)));
}

size_t skip_space_backward(std::string_view text, size_t position, size_t limit) {
  while (position > limit) {
    const Utf8Character character = last_character(text.substr(0, position));
    if (!is_white_space(character.code_point)) break;
    position -= character.length;
  }
  return std::max(position, limit);
}

size_t skip_space_forward(std::string_view text, size_t position) {
  while (position < text.size()) {
    const Utf8Character character = first_character(text.substr(position));
    if (!is_white_space(character.code_point)) break;
    position += character.length;
  }
  return position;
}

}  // namespace

void AddedTokenFinder::add(const AddedToken& token) {
  if (token.text.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.text.front()));
  size_t node = 0;
  for (const uint8_t byte : token.text) {
    const auto [child, is_new] = children_.try_emplace(256 * node + byte, token_at_node_.size());
    if (is_new) token_at_node_.push_back(nullptr);
    node = child->second;
  }
  token_at_node_[node] = &token;
}

const AddedToken* AddedTokenFinder::longest_prefix(std::string_view text) const {
  if (!first_bytes_[static_cast<uint8_t>(text.front())]) return nullptr;
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (const uint8_t byte : text) {
    const auto child = children_.find(256 * node + byte);
    if (child == children_.end()) break;
    node = child->second;
    if (token_at_node_[node] != nullptr) longest = token_at_node_[node];
  }
  return longest;
}

std::vector<AddedTokenFinder::Segment> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Segment> segments;
  size_t done = 0;
  size_t space_end = 0;  // remembered, so that tokens made of white space do not each rescan a long run
  for (size_t position = 0; position < text.size();) {
    const AddedToken* token = longest_prefix(text.substr(position));
    if (token == nullptr) {
      ++position;
      continue;
    }
    size_t begin = position;
    size_t end = begin + token->text.size();
    // As in the original, the search goes on from here, even through white space that the token swallows.
    position = end;
    if (token->single_word && touches_a_word(text.substr(0, begin), text.substr(end))) continue;
    if (token->strip_left) begin = skip_space_backward(text, begin, done);
    if (token->strip_right) end = space_end = skip_space_forward(text, std::max(end, space_end));

    if (done < begin) segments.push_back({text.substr(done, begin - done), std::nullopt});
    if (begin < end) segments.push_back({text.substr(begin, end - begin), token->id});
    done = end;
  }
  if (done < text.size()) segments.push_back({text.substr(done), std::nullopt});
  return segments;
}

}  // namespace shoal::bpe
