#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "apps/eval/pages/page.h"

namespace shoal::eval {

// An item on a page.
struct Article {
  void add(std::string_view name, std::string_view text, std::string_view style = "") {
    add_html(name, shown(text), style);
  }
  void add_html(std::string_view name, std::string_view html, std::string_view style = "");
  // Lets the page's menu of this name select it by this value.
  void tag(std::string menu, std::string value) { tags.emplace_back(std::move(menu), std::move(value)); }

  std::string id;
  std::string figures;  // these two are HTML
  std::string rows;
  std::vector<std::pair<std::string, std::string>> tags;
};

// All of a page's items, with a filter. The first are plain HTML, and the rest are compressed, so that a
// browser can open half a million. None stays in memory.
class ItemList {
 public:
  explicit ItemList(Page& page);

  void add(const Article& article);
  void finish();

 private:
  struct Choice {
    int64_t number = 0;
    int64_t items = 0;
  };

  std::string numbers_of_tags(const Article& article);
  void pack_block();
  std::string filter_form() const;

  Page& page_;
  int64_t count_ = 0;
  int64_t plain_count_ = 0;
  size_t plain_bytes_ = 0;
  std::string block_;
  std::vector<std::string> menu_order_;
  std::map<std::string, std::map<std::string, Choice>> menus_;
  int64_t choice_count_ = 0;
};

}  // namespace shoal::eval
