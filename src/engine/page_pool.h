#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "layers/step.h"

namespace shoal {

// What one position of a sequence holds: a token, or one feature of one image.
using Symbol = uint64_t;

// One sequence's pages.
struct PageTable {
  std::vector<int32_t> pages;
  int64_t sealed = 0;  // how many of them are full and published
  std::string prefix;  // a digest of what those hold
};

// The pages of a replica's key/value cache, and the prefix cache over them. A page that is published can be
// found by its contents and all that precede them, also after its sequence has ended, until its room is
// needed. Full pages are shared; a page that matches in part is copied.
class PagePool {
 public:
  // The longest cached prefix of a sequence. It holds until the pool changes.
  struct Match {
    PageTable table;  // the full pages
    int64_t length = 0;
    int32_t partial_page = -1;  // where the rest of `length` lies
  };

  // Beyond `max_idle_pages`, cached pages that nobody holds are reused before untouched ones are. With 0,
  // nothing is cached.
  PagePool(int64_t page_count, int64_t max_idle_pages);

  // Those that no sequence holds.
  int64_t free_pages() const { return page_count_ - held_pages_; }

  Match find(std::span<const Symbol> symbols) const;
  // How many free pages `claim` would take.
  int64_t cost_of(const Match& match, int64_t positions) const;
  // A table with room for `positions`, which starts with the match once `copies` are made.
  PageTable claim(const Match& match, int64_t positions, std::vector<CacheCopy>& copies);
  void grow(PageTable& table);
  void release(PageTable& table);

  // `symbols` are all that the table holds after the current step.
  void publish(PageTable& table, std::span<const Symbol> symbols);
  // Copies come first in a step, so only after this can they read what was published.
  void end_step() { ++step_; }

  // Whether a draft model's KV cache, which has the same page numbers, holds all of a page's tokens too.
  bool is_read_by_draft_model(int32_t page) const { return pages_[page].is_read_by_draft_model; }
  void mark_read_by_draft_model(int32_t page) { pages_[page].is_read_by_draft_model = true; }

 private:
  // A key is the digest of the pages before, then the page's symbols. In order of keys, the page that shares
  // most with a sequence is a neighbour.
  using Index = std::map<std::string, int32_t>;

  struct Page {
    int64_t holders = 0;
    std::optional<Index::iterator> entry;
    int64_t published_in_step = 0;
    std::list<int32_t>::iterator place_among_idle;
    bool is_read_by_draft_model = false;
  };

  void match_in_part(const std::string& key, Match& match) const;
  void hold(int32_t page);
  void unlist(int32_t page);

  int64_t page_count_;
  int64_t max_idle_pages_;
  int64_t held_pages_ = 0;
  int64_t step_ = 0;
  std::vector<Page> pages_;     // those touched so far
  std::vector<int32_t> blank_;  // neither held nor published
  std::list<int32_t> idle_;     // published but not held, longest unused first
  Index index_;
};

}  // namespace shoal
