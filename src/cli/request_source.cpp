#include "cli/request_source.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/digest.h"
#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/request_json.h"
#include "image/image.h"
#include "records/json_records.h"
#include "text/strings.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

class RequestLines final : public RequestSource {
 public:
  RequestLines(const std::string& input, LineFormat format)
      : path_(input),
        reader_(input == "-" ? File::standard_input() : File::open(input)),
        format_(std::move(format)) {}

  std::optional<Entry> next(std::chrono::milliseconds patience) override {
    const std::optional<JsonRecords::Record> line = reader_.next(patience);
    if (!line) return std::nullopt;
    Entry entry = {std::to_string(count_++), fmt::format("{} line {}", reader_.name(), line->line)};
    try {
      if (line->is_too_long) fail_as_too_long(entry.place);
      const JsonObject object = JsonObject::parse(line->text, entry.place);
      entry.id = read_request_id(object, entry.id);
      for (const std::string& key : object.keys()) {
        if (format_.is_key(key) || !reported_keys_.insert(key).second) continue;
        log_warning("{}: ignoring the unknown key '{}'", entry.place, key);
      }
      entry.request = format_.read(object, path_.parent_path());
    } catch (const InputError& error) {
      entry.error = error.what();
    }
    return entry;
  }

  bool is_at_end() const override { return reader_.is_at_end(); }
  bool is_repeatable() const override { return path_ != "-" && fs::is_regular_file(path_); }
  std::string digest() const override { return digest_of_file(path_); }
  void rewind() override {
    reader_ = JsonRecords(File::open(path_));
    count_ = 0;
  }

 private:
  Path path_;
  JsonRecords reader_;
  LineFormat format_;
  std::set<std::string> reported_keys_;
  int64_t count_ = 0;
};

// Formats that cannot be read are among them, so that such a picture fails by name rather than being left
// out.
bool is_named_like_a_picture(const Path& path) {
  constexpr auto kExtensions = std::to_array<std::string_view>(
      {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"});
  return std::ranges::count(kExtensions, lower_case(path.extension().string())) > 0;
}

class PictureFolder final : public RequestSource {
 public:
  PictureFolder(const Path& folder, Request request) : folder_(folder), request_(std::move(request)) {
    int64_t others = 0;
    for (fs::recursive_directory_iterator file(folder), end; file != end; ++file) {
      if (file->path().filename().string().starts_with('.')) {
        file.disable_recursion_pending();
      } else if (file->is_directory()) {
        continue;
      } else if (is_named_like_a_picture(file->path())) {
        names_.push_back(file->path().lexically_relative(folder));
      } else {
        ++others;
      }
    }
    if (names_.empty()) fail("{}: holds no file that is named as a picture", folder.string());
    if (others > 0) {
      log_info("{}: leaving out {} not named as pictures", folder.string(), counted(others, "file"));
    }
    std::ranges::sort(names_);
    for (const std::string& name : std::exchange(names_, {})) {
      const int64_t pages = count_pages(folder / name);
      for (int64_t page = 1; page <= pages; ++page) names_.push_back(pages > 1 ? page_of(name, page) : name);
    }
  }

  std::optional<Entry> next(std::chrono::milliseconds /*patience*/) override {
    if (is_at_end()) return std::nullopt;
    const std::string& name = names_[count_++];
    Entry entry = {.id = as_json_string(name), .request = request_};
    entry.request.images.push_back(folder_ / name);
    return entry;
  }

  bool is_at_end() const override { return count_ == names_.size(); }
  bool is_repeatable() const override { return true; }
  std::string digest() const override { return digest_of(as_json_strings(names_)); }
  void rewind() override { count_ = 0; }

 private:
  Path folder_;
  Request request_;
  std::vector<std::string> names_;
  size_t count_ = 0;
};

}  // namespace

std::unique_ptr<RequestSource> RequestSource::of_lines(const std::string& input, LineFormat format) {
  return std::make_unique<RequestLines>(input, std::move(format));
}

std::unique_ptr<RequestSource> RequestSource::of_pictures(const std::string& folder, const Request& request) {
  return std::make_unique<PictureFolder>(folder, request);
}

}  // namespace shoal::cli
