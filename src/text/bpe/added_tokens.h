#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace shoal::bpe {

// A token that is found in the text as a whole, before any merging.
struct AddedToken {
  std::string text;  // as it is matched and decoded, so normalized if the file asks for that
  int32_t id;
  bool special;      // hidden from decoded text on request
  bool single_word;  // not matched next to a word character
  bool strip_left;   // swallows the white space on that side
  bool strip_right;
};

// Finds added tokens, leftmost first and the longest at each place.
class AddedTokenFinder {
 public:
  // An added token if it has an id, or else the text between two. Never empty.
  struct Segment {
    std::string_view text;
    std::optional<int32_t> id;
  };

  // The token must outlive the finder.
  void add(const AddedToken& token);
  std::vector<Segment> split(std::string_view text) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;

  // A trie, whose root is node 0.
  std::unordered_map<size_t, size_t> children_;  // 256 * node + byte -> node
  std::vector<const AddedToken*> token_at_node_ = {nullptr};
  std::bitset<256> first_bytes_;  // spares most of the text a look-up
};

}  // namespace shoal::bpe
