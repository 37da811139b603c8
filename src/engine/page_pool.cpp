#include "engine/page_pool.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/range.h"

namespace shoal {
namespace {

// For the page after the table's sealed ones, as far as `symbols` reach into it.
std::string next_key(const PageTable& table, std::span<const Symbol> symbols) {
  static const std::string no_prefix = digest_of("");
  const Range positions = nth_run(table.sealed, kPageTokens, std::ssize(symbols));
  std::string key = table.sealed == 0 ? no_prefix : table.prefix;
  return key.append(reinterpret_cast<const char*>(&symbols[positions.begin]),
                    positions.size() * sizeof(Symbol));
}

void seal(PageTable& table, const std::string& key) {
  table.prefix = digest_of(key);
  ++table.sealed;
}

}  // namespace

PagePool::PagePool(int64_t page_count, int64_t max_idle_pages)
    : page_count_(page_count), max_idle_pages_(max_idle_pages) {}

PagePool::Match PagePool::find(std::span<const Symbol> symbols) const {
  Match match;
  while (match.length < std::ssize(symbols)) {
    const std::string key = next_key(match.table, symbols);
    const auto entry = index_.find(key);
    if (entry == index_.end() || std::ssize(symbols) - match.length < kPageTokens) {
      match_in_part(key, match);
      break;
    }
    match.table.pages.push_back(entry->second);
    seal(match.table, key);
    match.length += kPageTokens;
  }
  return match;
}

void PagePool::match_in_part(const std::string& key, Match& match) const {
  int64_t longest = 0;
  const auto try_nearest = [&](const auto& first, const auto& last) {
    const auto entry = std::find_if(first, last, [&](const Index::value_type& it) {
      return pages_[it.second].published_in_step < step_;
    });
    if (entry == last) return;
    const int64_t equal_bytes = std::ranges::mismatch(key, entry->first).in1 - key.begin();
    const int64_t equal = (equal_bytes - kDigestLength) / int64_t{sizeof(Symbol)};
    if (equal <= longest) return;
    longest = equal;
    match.partial_page = entry->second;
  };
  const auto above = index_.lower_bound(key);
  try_nearest(above, index_.end());
  try_nearest(std::make_reverse_iterator(above), index_.rend());
  match.length += longest;
}

int64_t PagePool::cost_of(const Match& match, int64_t positions) const {
  const auto is_held = [&](int32_t page) { return pages_[page].holders > 0; };
  return ceil_div(positions, kPageTokens) - std::ranges::count_if(match.table.pages, is_held);
}

PageTable PagePool::claim(const Match& match, int64_t positions, std::vector<CacheCopy>& copies) {
  PageTable table = match.table;
  for (const int32_t page : table.pages) hold(page);
  while (std::ssize(table.pages) * kPageTokens < positions) grow(table);
  // The source may have just been evicted, but nothing has been written to it yet.
  if (match.partial_page >= 0 && match.partial_page != table.pages[table.sealed]) {
    copies.push_back({match.partial_page, table.pages[table.sealed]});
  }
  return table;
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ > 0) return;
  ++held_pages_;
  if (pages_[page].entry) idle_.erase(pages_[page].place_among_idle);
}

// Used pages come first, so that the part of the cache in use stays small and warm.
void PagePool::grow(PageTable& table) {
  expect(free_pages() > 0, "a free page");
  auto page = static_cast<int32_t>(pages_.size());
  if (!blank_.empty()) {
    page = blank_.back();
    blank_.pop_back();
  } else if (page < page_count_ && std::ssize(idle_) <= max_idle_pages_) {
    pages_.emplace_back();
  } else {
    page = idle_.front();
  }
  hold(page);
  unlist(page);
  pages_[page].is_read_by_draft_model = false;
  table.pages.push_back(page);
}

void PagePool::unlist(int32_t page) {
  if (const auto entry = std::exchange(pages_[page].entry, std::nullopt)) index_.erase(*entry);
}

// From the end, because a page is of no use once one before it is evicted.
void PagePool::release(PageTable& table) {
  for (; !table.pages.empty(); table.pages.pop_back()) {
    const int32_t page = table.pages.back();
    if (--pages_[page].holders > 0) continue;
    --held_pages_;
    if (pages_[page].entry) {
      pages_[page].place_among_idle = idle_.insert(idle_.end(), page);
    } else {
      blank_.push_back(page);
    }
  }
  table = {};
}

void PagePool::publish(PageTable& table, std::span<const Symbol> symbols) {
  while (max_idle_pages_ > 0 && table.sealed * kPageTokens < std::ssize(symbols)) {
    const int32_t page = table.pages[table.sealed];
    const std::string key = next_key(table, symbols);
    // If another page holds the same already, that one stays.
    if (const auto [entry, is_new] = index_.emplace(key, page); is_new) {
      unlist(page);
      pages_[page].entry = entry;
      pages_[page].published_in_step = step_;
    }
    if ((table.sealed + 1) * kPageTokens > std::ssize(symbols)) return;
    seal(table, key);
  }
}

}  // namespace shoal
