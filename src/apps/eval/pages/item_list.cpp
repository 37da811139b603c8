#include "apps/eval/pages/item_list.h"

#include <fmt/format.h>
#include <page_assets.h>
#include <zlib.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "image/image.h"

namespace shoal::eval {
namespace {

constexpr int64_t kMaxPlainItems = 1000;
constexpr size_t kMaxPlainBytes = size_t{4} << 20;
constexpr size_t kPackedBlockBytes = size_t{1} << 20;
constexpr size_t kMaxMenuChoices = 500;    // the search finds the others
constexpr char kAfterPackedItem = '\x1e';  // which escaping keeps out of any text

std::string deflated(std::string_view text) {
  uLongf size = compressBound(text.size());
  std::string packed(size, '\0');
  const int status = compress(reinterpret_cast<Bytef*>(packed.data()), &size,
                              reinterpret_cast<const Bytef*>(text.data()), text.size());
  expect(status == Z_OK, "room for the compressed text");
  packed.resize(size);
  return packed;
}

}  // namespace

void Article::add_html(std::string_view name, std::string_view html, std::string_view style) {
  const std::string attribute = style.empty() ? "" : fmt::format(R"( class="{}")", style);
  rows += fmt::format("<dt>{}</dt><dd{}>{}</dd>", shown(name), attribute, html);
}

ItemList::ItemList(Page& page) : page_(page) { page_.add("<div id=\"items\">\n"); }

std::string ItemList::numbers_of_tags(const Article& article) {
  std::string numbers = " ";
  for (const auto& [menu, value] : std::set(article.tags.begin(), article.tags.end())) {
    std::map<std::string, Choice>& choices = menus_[menu];
    if (choices.size() == kMaxMenuChoices && !choices.contains(value)) continue;
    Choice& choice = choices[value];
    if (choice.items++ == 0) choice.number = ++choice_count_;
    numbers += fmt::format("{} ", choice.number);
  }
  for (const auto& tag : article.tags) {
    if (std::ranges::count(menu_order_, tag.first) == 0) menu_order_.push_back(tag.first);
  }
  return numbers;
}

void ItemList::add(const Article& article) {
  const std::string html =
      fmt::format(R"(<article data-tags="{}">{}<dl><dt>Id</dt><dd class="id">{}</dd>{}</dl></article>)",
                  numbers_of_tags(article), article.figures, shown(article.id), article.rows);
  if (++count_ <= kMaxPlainItems && plain_bytes_ < kMaxPlainBytes) {
    page_.add(html + "\n");
    plain_bytes_ += html.size();
    ++plain_count_;
    return;
  }
  if (count_ == plain_count_ + 1) page_.add("</div>\n");
  (block_ += html) += kAfterPackedItem;
  if (block_.size() > kPackedBlockBytes) pack_block();
}

void ItemList::pack_block() {
  page_.add(fmt::format("<script type=\"application/zlib\">{}</script>\n",
                        to_data_url("application/zlib", deflated(block_))));
  block_.clear();
}

std::string ItemList::filter_form() const {
  std::string html = R"(<form id="filter" autocomplete="off" hidden>)";
  for (const std::string& menu : menu_order_) {
    html += fmt::format(R"(<label>{} <select><option value="">all ({})</option>)", shown(menu), count_);
    for (const auto& [value, choice] : menus_.at(menu)) {
      html +=
          fmt::format(R"(<option value="{}">{} ({})</option>)", choice.number, shown(value), choice.items);
    }
    html += "</select></label>\n";
  }
  return html +
         R"(<label>Id <input name="wanted" size="10"></label>)"
         R"(<label>Text <input name="words" type="search"></label><output id="status"></output></form>)";
}

void ItemList::finish() {
  if (!block_.empty()) pack_block();
  page_.add(count_ == plain_count_
                ? "</div>\n"
                : fmt::format("<noscript><p>The other {} items need JavaScript.</p></noscript>\n",
                              count_ - plain_count_));
  page_.add(filter_form() + "\n<button id=\"more\" hidden>Show more</button>\n");
  page_.add_script(kItemListScript);
}

}  // namespace shoal::eval
