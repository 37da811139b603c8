#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace shoal::eval {

// A page of HTML in one file, written as it is made. It loads nothing but image files from the disk.
class Page {
 public:
  // What a page has near its start.
  static constexpr std::string_view kSignature = R"(<meta name="generator" content="Shoal">)";

  // The file appears atomically, once `fill` has returned.
  static void write(const Path& path, const std::string& title, const std::function<void(Page&)>& fill);

  void add(std::string_view html);
  void add_script(std::string_view code);
  // A path as the page must link to it.
  std::string link_to(const Path& file) const;

 private:
  Page(File file, const Path& path, const std::string& title);

  File file_;
  Path folder_;
  std::string nonce_;  // without which no script runs
  std::string unwritten_;
};

// Escaped, and cut in the middle if it is very long.
std::string shown(std::string_view text);
// A row of a table of names and values.
std::string named_row(std::string_view name, std::string_view value);

}  // namespace shoal::eval
