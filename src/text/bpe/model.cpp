#include "text/bpe/model.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <span>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace shoal::bpe {
namespace {

constexpr int32_t kAbsent = HashIndex::kAbsent;

uint64_t hash_of(std::string_view piece) { return std::hash<std::string_view>()(piece); }
uint64_t hash_of(int32_t left, int32_t right) { return (static_cast<uint64_t>(left) << 32) | right; }

void require_plain_bpe(const JsonObject& settings) {
  if (settings.get<std::string>("type", "BPE") != "BPE") refuse_type(settings, "BPE");
  if (settings.get("dropout", 0.0) != 0.0) settings.reject("dropout", "is not supported");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix", "max_input_chars_per_word"}) {
    const bool is_blank = settings.is_text(key) && settings.required<std::string>(key).empty();
    if (settings.has(key) && !is_blank) settings.reject(key, "is not supported");
  }
}

}  // namespace

// Joins the pair of lowest rank, the leftmost on a tie, until none is left. Keeps its buffers between words.
class Model::Merger {
 public:
  explicit Merger(const Model& model) : model_(model) {}

  void merge(std::span<const int32_t> spelling, std::vector<int32_t>& ids) {
    const auto count = static_cast<int32_t>(spelling.size());
    symbols_.clear();
    for (int32_t i = 0; i < count; ++i) {
      symbols_.push_back({spelling[i], i - 1, i + 1 < count ? i + 1 : kAbsent});
    }
    for (int32_t i = 0; i < count; ++i) propose(i);

    while (!candidates_.empty()) {
      const auto [rank, position] = candidates_.top();
      candidates_.pop();
      // Candidates are never withdrawn, so this one's symbols may have changed since.
      const int32_t result = model_.merges_[rank].result;
      const int32_t current = rank_at(position);
      if (current != kAbsent && model_.merges_[current].result == result) join(position, result);
    }
    for (const Symbol& symbol : symbols_) {
      if (symbol.id != kAbsent) ids.push_back(symbol.id);
    }
  }

 private:
  struct Symbol {
    int32_t id;  // absent once joined to its left neighbour
    int32_t previous, next;
  };
  using Candidate = std::pair<int32_t, int32_t>;  // rank, position of the left symbol

  int32_t rank_at(int32_t position) const {
    const Symbol& left = symbols_[position];
    if (left.id == kAbsent || left.next == kAbsent) return kAbsent;
    return model_.rank_of(left.id, symbols_[left.next].id);
  }

  void propose(int32_t position) {
    if (const int32_t rank = rank_at(position); rank != kAbsent) candidates_.emplace(rank, position);
  }

  void join(int32_t position, int32_t result) {
    Symbol& left = symbols_[position];
    Symbol& right = symbols_[left.next];
    left.id = result;
    left.next = right.next;
    right.id = kAbsent;
    if (left.next != kAbsent) symbols_[left.next].previous = position;
    if (left.previous != kAbsent) propose(left.previous);
    propose(position);
  }

  const Model& model_;
  std::vector<Symbol> symbols_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
};

Model::Model(const JsonObject& settings, ModelTables tables)
    : pieces_(std::move(tables.pieces)),
      ids_(std::move(tables.ids)),
      row_by_piece_(ids_.size()),
      rank_by_pair_(tables.merge_halves.size() / 2),
      fuse_unknown_(settings.get("fuse_unk", false)),
      ignore_merges_(settings.get("ignore_merges", false)) {
  require_plain_bpe(settings);
  if (ids_.empty()) settings.reject("vocab", "must be an object that gives each piece an id");
  // The reader takes a list of merges out of the settings, so whatever is left is something else.
  if (settings.has("merges")) settings.reject("merges", "must be a list");
  index_pieces();
  index_merges(settings, tables.merge_halves);

  if (settings.get("byte_fallback", false)) {
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      byte_ids_[byte] = find(fmt::format("<0x{:02X}>", byte));
    }
  }
  if (const auto unknown = settings.optional<std::string>("unk_token")) {
    unknown_id_ = find(*unknown);
    if (!unknown_id_) settings.reject("unk_token", fmt::format("\"{}\" is not in the vocabulary", *unknown));
  }
}

void Model::index_pieces() {
  row_by_id_.assign(std::ranges::max(ids_) + 1, kAbsent);
  for (int32_t row = 0; row < size(); ++row) {
    const std::string_view text = pieces_[row];
    row_by_id_[ids_[row]] = row;
    row_by_piece_.insert(row, hash_of(text), [&](int32_t other) { return pieces_[other] == text; });
  }
}

void Model::index_merges(const JsonObject& settings, const StringList& halves) {
  merges_.reserve(halves.size() / 2);
  std::string joined;
  for (size_t rank = 0; rank < halves.size() / 2; ++rank) {
    const auto id_of = [&](std::string_view text) {
      if (const auto id = find(text)) return *id;
      settings.reject(fmt::format("merges[{}]", rank),
                      fmt::format("needs \"{}\", which is not in the vocabulary", text));
    };
    const std::string_view left = halves[2 * rank];
    const std::string_view right = halves[2 * rank + 1];
    const Merge merge = {id_of(left), id_of(right), id_of(joined.assign(left).append(right))};
    merges_.push_back(merge);
    rank_by_pair_.insert(static_cast<int32_t>(rank), hash_of(merge.left, merge.right), [&](int32_t other) {
      return merges_[other].left == merge.left && merges_[other].right == merge.right;
    });
  }
}

std::optional<int32_t> Model::find(std::string_view piece) const {
  const int32_t row =
      row_by_piece_.find(hash_of(piece), [&](int32_t other) { return pieces_[other] == piece; });
  return row == kAbsent ? std::nullopt : std::optional(ids_[row]);
}

std::string_view Model::piece(int32_t id) const {
  const bool is_known = id >= 0 && std::cmp_less(id, row_by_id_.size()) && row_by_id_[id] != kAbsent;
  return is_known ? pieces_[row_by_id_[id]] : std::string_view();
}

int32_t Model::rank_of(int32_t left, int32_t right) const {
  return rank_by_pair_.find(hash_of(left, right), [&](int32_t rank) {
    return merges_[rank].left == left && merges_[rank].right == right;
  });
}

bool Model::spell_as_bytes(std::string_view character, std::vector<int32_t>& ids) const {
  const size_t start = ids.size();
  for (const uint8_t byte : character) {
    const std::optional<int32_t> id = byte_ids_[byte];
    if (!id) {
      ids.resize(start);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

// One id for each character. One that has neither a piece, byte pieces nor an unknown token is dropped.
void Model::spell(std::string_view word, std::vector<int32_t>& ids) const {
  // As in the original, an unknown token waits for the next known character: byte pieces overtake it.
  bool is_waiting = false;
  const auto flush = [&] {
    if (std::exchange(is_waiting, false) && unknown_id_) ids.push_back(*unknown_id_);
  };
  while (!word.empty()) {
    const std::string_view character = word.substr(0, first_character(word).length);
    word.remove_prefix(character.size());
    if (const auto id = find(character)) {
      flush();
      ids.push_back(*id);
    } else if (!spell_as_bytes(character, ids)) {
      if (!fuse_unknown_) flush();
      is_waiting = true;
    }
  }
  flush();
}

void Model::encode(const std::vector<std::string>& words, std::vector<int32_t>& ids) const {
  Merger merger(*this);
  std::vector<int32_t> spelling;
  for (const std::string& word : words) {
    if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) {
      ids.push_back(*whole);
      continue;
    }
    spelling.clear();
    spell(word, spelling);
    merger.merge(spelling, ids);
  }
}

}  // namespace shoal::bpe
