#include "apps/eval/pages/page.h"

#include <fmt/format.h>
#include <page_assets.h>

#include <utility>

#include "base/digest.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

Path from_root(const Path& path) { return std::filesystem::absolute(path).lexically_normal(); }

}  // namespace

Page::Page(File file, const Path& path, const std::string& title)
    : file_(std::move(file)),
      folder_(from_root(path).parent_path()),
      nonce_(digest_of(folder_.string() + title)) {
  file_.truncate();
  add(fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
{0}
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data: file: 'self'; connect-src data:; style-src 'unsafe-inline'; script-src 'nonce-{1}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
{2}</style>
<title>{3}</title></head><body>
<h1>{3}</h1>
)",
                  kSignature, nonce_, kPageStyle, shown(title)));
}

void Page::write(const Path& path, const std::string& title, const std::function<void(Page&)>& fill) {
  replace_file(path, [&](const Path& partial) {
    Page page(File::open_for_writing(partial), path, title);
    fill(page);
    page.file_.write(page.unwritten_ + "</body></html>\n");
    page.file_.sync();
    page.file_.close();
  });
}

void Page::add(std::string_view html) {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  unwritten_ += html;
  if (unwritten_.size() > kBlockBytes) file_.write(std::exchange(unwritten_, ""));
}

void Page::add_script(std::string_view code) {
  add(fmt::format("<script nonce=\"{}\">\n{}</script>\n", nonce_, code));
}

std::string Page::link_to(const Path& file) const { return from_root(file).lexically_relative(folder_); }

std::string shown(std::string_view text) {
  constexpr size_t kEndLength = 20'000;
  if (text.size() <= 3 * kEndLength) return escape_markup(text);
  const auto start_of_character = [&](size_t at) {
    while (at > 0 && (static_cast<unsigned char>(text[at]) & 0xC0) == 0x80) --at;
    return at;
  };
  return escape_markup(text.substr(0, start_of_character(kEndLength))) + " <small>[…]</small> " +
         escape_markup(text.substr(start_of_character(text.size() - kEndLength)));
}

std::string named_row(std::string_view name, std::string_view value) {
  return fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", shown(name), shown(value));
}

}  // namespace shoal::eval
