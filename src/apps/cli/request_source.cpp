#include "apps/cli/request_source.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>

#include "apps/records/json_records.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/file_watch.h"
#include "base/log.h"
#include "base/stall.h"
#include "base/units.h"
#include "engine/decoding.h"
#include "engine/request_json.h"
#include "image/image.h"
#include "text/strings.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

class RequestLines final : public RequestSource {
 public:
  RequestLines(const std::string& input, LineFormat format)
      : path_(input),
        file_(input == "-" ? File::standard_input() : File::open(input)),
        reader_(file_.file().duplicate()),
        format_(std::move(format)) {}

  std::optional<Entry> next(std::chrono::milliseconds patience) override {
    const std::optional<JsonRecords::Record> line = next_record(patience);
    if (!line) return std::nullopt;
    Entry entry = {{std::to_string(count_++)}, fmt::format("{} line {}", reader_.name(), line->line)};
    // A first line that is no JSON has no earlier one to tell the file's kind.
    if (count_ == 1) {
      is_batch_file_ = format_.batch_model != nullptr && OpenAiBatchLine::resembles_one(line->text);
    }
    try {
      if (line->is_too_long) fail_as_too_long(entry.place);
      const JsonObject written = JsonObject::parse_keeping_order(line->text, entry.place);
      is_batch_file_ = format_.batch_model != nullptr && OpenAiBatchLine::is_one(written);
      if (is_batch_file_) {
        read_batch_line(written, entry);
      } else {
        read(written, entry);
      }
    } catch (const InputError& error) {
      entry.error = error.what();
      if (is_batch_file_) entry.batch_line = std::make_shared<OpenAiBatchLine>(error, *format_.batch_model);
    }
    return entry;
  }

  bool is_at_end() const override { return reader_.is_at_end(); }
  bool is_repeatable() const override { return path_ != "-" && S_ISREG(file_.stamp().mode); }
  std::string digest() const override { return digest_of_file(file_.file()); }

  void rewind() override {
    lseek(file_.file().descriptor(), 0, SEEK_SET);
    reader_ = JsonRecords(file_.file().duplicate());
    count_ = 0;
    id_uses_.clear();
  }

 private:
  std::optional<JsonRecords::Record> next_record(std::chrono::milliseconds patience) {
    if (!is_repeatable()) return reader_.next(patience);
    const ExpectProgress reading("reading", path_.native());
    std::optional<JsonRecords::Record> record = reader_.next(patience);
    file_.require_unchanged();
    return record;
  }

  void read(const JsonObject& written, Entry& entry) {
    entry.label.id = read_request_id(written, entry.label.id);
    entry.keys = written.keys();
    const JsonObject line = format_.is_for_text ? respelled(written) : written;
    std::vector<std::string> data_keys = line.keys();
    std::erase_if(data_keys, [&](const std::string& key) {
      return std::ranges::count(format_.keys, key) > 0 && !is_other_spelling(key);
    });
    for (const std::string& key : data_keys) entry.label.add_data(line, key);

    entry.request = format_.read(line, path_.parent_path());
    const DataCheck check = {format_.keys, entry.request.images, path_.parent_path(), "list it under images",
                             "give it another name if it is your own data"};
    for (const std::string& key : data_keys) {
      // What lies there is the user's own, whatever it looks like.
      if (key != "metadata") check.require_plain_data(line, key, line.json().at(key));
    }
    if (format_.is_for_text) entry.sample_count = read_sample_count(line);
    if (format_.run_seed && !line.has("seed")) {
      entry.request.options.seed = seed_of(entry.label.id, written.has("id"));
    }
  }

  void read_batch_line(const JsonObject& written, Entry& entry) {
    entry.batch_line = std::make_shared<OpenAiBatchLine>(written, *format_.batch_model, path_.parent_path());
    OpenAiBatchLine& line = *entry.batch_line;
    if (const auto& refusal = line.refusal()) entry.error = refusal->message;
    entry.request.images = line.images();
    if (format_.run_seed) line.seed_unless_seeded(seed_of(line.custom_id(), /*is_given=*/true));
  }

  // It follows the id, so that it stays when lines are reordered or spread over files.
  int64_t seed_of(const std::string& id, bool is_given) {
    // A lone request thus samples as --prompt does.
    if (!is_given && id == "0") return format_.run_seed.value_or(0);
    const int64_t earlier = is_given ? id_uses_[short_digest_of(id)]++ : 0;
    return seed_within_run(format_.run_seed.value_or(0),
                           earlier == 0 ? id : fmt::format("{} {}", id, earlier));
  }

  Path path_;
  WatchedFile file_;
  JsonRecords reader_;
  LineFormat format_;
  int64_t count_ = 0;
  bool is_batch_file_ = false;  // by its latest line that was JSON
  std::unordered_map<uint64_t, int64_t> id_uses_;
};

// Whether a link leads back to a folder that it lies in.
bool is_cycle(const Path& root, const Path& folder) {
  Path above = root;
  for (const Path& name : folder.lexically_relative(root)) {
    if (fs::equivalent(above, folder)) return true;
    above /= name;
  }
  return false;
}

class ImageFolder final : public RequestSource {
 public:
  ImageFolder(const Path& folder, Request request) : folder_(folder), request_(std::move(request)) {
    int64_t others = 0;
    for (fs::recursive_directory_iterator file(folder, fs::directory_options::follow_directory_symlink), end;
         file != end; ++file) {
      std::error_code dead_link;
      if (file->path().filename().string().starts_with('.')) {
        file.disable_recursion_pending();
      } else if (file->is_directory(dead_link)) {
        if (is_cycle(folder, file->path())) file.disable_recursion_pending();
      } else if (is_named_like_an_image(file->path().native()) || dead_link) {
        // A dead link may have led to a folder of images, so it fails by name.
        names_.push_back(file->path().lexically_relative(folder));
        file.disable_recursion_pending();
      } else {
        ++others;
      }
    }
    if (names_.empty()) fail("{}: holds no file that is named as an image", folder.string());
    if (others > 0) {
      log_info("{}: leaving out {} not named as images", folder.string(), counted(others, "file"));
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
    Entry entry = {.label = {as_json_string(name)}, .request = request_};
    if (const auto& seed = request_.options.seed) {
      entry.request.options.seed = seed_within_run(*seed, entry.label.id);
    }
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

RequestSource::LineFormat RequestSource::LineFormat::of_text(const GenerationOptions& defaults) {
  const auto read = [&defaults](const JsonObject& line, const Path& folder) {
    return read_request(line, defaults, folder);
  };
  return {read, line_keys(), /*is_for_text=*/true, defaults.seed};
}

std::unique_ptr<RequestSource> RequestSource::of_lines(const std::string& input, LineFormat format) {
  return std::make_unique<RequestLines>(input, std::move(format));
}

std::unique_ptr<RequestSource> RequestSource::of_images(const std::string& folder, const Request& request) {
  return std::make_unique<ImageFolder>(folder, request);
}

}  // namespace shoal::cli
