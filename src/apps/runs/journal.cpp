#include "apps/runs/journal.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"

namespace shoal {
namespace {

constexpr int64_t kFormatVersion = 2;
constexpr std::string_view kBeforeSum = R"({"sum":")";
constexpr std::string_view kAfterSum = R"(",)";
constexpr std::string_view kBeforeData = R"(,"data":)";
constexpr size_t kBodyStart = kBeforeSum.size() + kDigestLength + kAfterSum.size();

std::string with_sum(std::string_view body) {
  return fmt::format("{}{}{}{}", kBeforeSum, digest_of(body), kAfterSum, body);
}

bool is_sound(std::string_view line) {
  const size_t data = line.find(kBeforeData);
  return line.size() > kBodyStart && data != std::string_view::npos &&
         line.substr(data + kBeforeData.size()).starts_with('{') && line.ends_with("}}") &&
         with_sum(line.substr(kBodyStart)) == line;
}

// All but the data, which can be long.
JsonObject head_of(std::string_view line, const std::string& origin) {
  return JsonObject::parse(std::string(line.substr(0, line.find(kBeforeData))) + "}", origin);
}

std::string line_of(int64_t item, const Journal::Record& record) {
  const std::string images = record.images.empty() ? "" : fmt::format(R"(,"pictures":"{}")", record.images);
  const std::string context = record.context == 0 ? "" : fmt::format(R"(,"context":{})", record.context);
  return with_sum(fmt::format(R"("item":{},"failed":{}{}{}{}{}}})", item, record.is_failed, images, context,
                              kBeforeData, record.data)) +
         "\n";
}

Origin::Entries entries_of(const JsonObject& object) {
  Origin::Entries entries;
  for (const std::string& key : object.keys()) entries[key] = object.required<std::string>(key);
  return entries;
}

}  // namespace

Journal::Journal(const Path& path, std::string subject, const Origin& origin, Lease& lease)
    : subject_(std::move(subject)),
      lease_(lease),
      file_(File::open_for_update(path)),
      origin_(origin),
      version_(kFormatVersion) {
  std::optional<Origin> earlier = scan();
  if (earlier && !places_.empty()) {
    // Version 1 lacked these flags. The migration reads and scores its items again, by them.
    for (const char* flag : {"scoring", "answer-format", "data-column", "setting-column"}) {
      if (version_ == 1 && origin.settings.contains(flag)) earlier->settings[flag] = origin.settings.at(flag);
    }
    if (const std::string changes = origin.changes_since(*earlier); !changes.empty()) refuse(changes);
    if (end_ < file_.size()) file_.truncate(end_);
    return;
  }
  version_ = kFormatVersion;
  weights_.clear();
  file_.truncate();
  file_.write(header());
  end_ = file_.size();
  is_synced_ = false;
}

std::string Journal::header() const {
  return to_text({{"format_version", kFormatVersion},
                  {"digests", origin_.digests},
                  {"settings", origin_.settings},
                  {"weights", weights_},
                  {"weight_stamp", weight_stamp_}}) +
         "\n";
}

void Journal::rewrite(const Migration& migration) {
  std::vector<int64_t> items;
  std::vector<int64_t> retried;
  for (const auto& [item, place] : places_) {
    items.push_back(item);
    if (place.is_to_retry) retried.push_back(item);
  }
  std::ranges::sort(items);
  const Path path = file_.name();
  replace_file(path, [&](const Path& partial) {
    File file = File::open_for_writing(partial);
    file.truncate();
    file.write(header());
    for (const int64_t item : items) {
      if (const std::optional<Record> record = migration(item, read(item))) {
        file.write(line_of(item, *record));
      }
    }
    file.sync();
    file.close();
    lease_.confirm();
  });
  file_ = File::open_for_update(path);
  places_.clear();
  scan();
  for (const int64_t item : retried) places_.at(item).is_to_retry = true;
}

void Journal::migrate(const Migration& migration) {
  if (version_ < kFormatVersion) rewrite(migration);
}

void Journal::confirm_weights(const Origin::Entries& digests, const std::string& stamp) {
  bool has_news = std::exchange(weight_stamp_, stamp) != stamp;
  for (const auto& [form, digest] : digests) {
    const auto [known, is_new] = weights_.emplace(form, digest);
    if (known->second != digest) refuse("the model has changed, in some bytes of its weights");
    has_news = has_news || is_new;
  }
  if (has_news) rewrite([](int64_t /*item*/, Record record) { return record; });
}

std::optional<Origin> Journal::scan() {
  std::ifstream lines(file_.name());
  std::string line;
  // A line without its break was cut off by a kill or a full disk.
  const auto next_line = [&] { return std::getline(lines, line) && !lines.eof(); };
  if (!next_line() && !lines.bad()) return std::nullopt;
  const JsonObject header = JsonObject::parse(line, file_.name() + " line 1");
  version_ = header.count("format_version");
  if (version_ > kFormatVersion) header.reject("format_version", "needs a newer Shoal");
  weights_ = entries_of(header.object("weights"));
  weight_stamp_ = header.get<std::string>("weight_stamp", "");
  end_ = std::ssize(line) + 1;

  std::vector<int64_t> damaged;
  for (int64_t number = 2; next_line(); ++number, end_ += std::ssize(line) + 1) {
    if (!is_sound(line)) {
      damaged.push_back(number);
      continue;
    }
    const JsonObject head = head_of(line, file_.name());
    places_[head.required<int64_t>("item")] = {end_,
                                               std::ssize(line),
                                               head.required<bool>("failed"),
                                               head.has("pictures"),
                                               false,
                                               head.get<int64_t>("context", 0)};
  }
  if (lines.bad()) fail("{}: cannot read: {}", file_.name(), system_error_text());
  if (!damaged.empty()) {
    log_warning("{}: ignoring {}, the first at line {}; an item without a sound line runs again",
                file_.name(), counted(std::ssize(damaged), "damaged line"), damaged.front());
  }
  return Origin{entries_of(header.object("digests")), entries_of(header.object("settings"))};
}

void Journal::refuse(std::string_view changes) const {
  fail("{}: holds the results of another run: {}; delete it to start again, or choose another --output",
       subject_, changes);
}

Journal::Record Journal::read(int64_t item) const {
  expect(has(item), "an item that the journal has");
  const Place& place = places_.at(item);
  const std::string line = file_.text_at(place.offset, place.length);
  if (!is_sound(line)) fail("{}: was changed during the run; run the same command again", file_.name());
  const size_t data = line.find(kBeforeData) + kBeforeData.size();
  return {place.is_failed, head_of(line, file_.name()).get<std::string>("pictures", ""),
          line.substr(data, line.size() - data - 1), place.context};
}

void Journal::require_same_images(int64_t item, const std::string& digest, std::string_view place) const {
  if (read(item).images != digest) refuse_images(place);
}

void Journal::refuse_images(std::string_view place) const {
  refuse(fmt::format("the data has changed: an image of {} is different or missing", place));
}

void Journal::retry_failed() {
  for (auto& [item, place] : places_) place.is_to_retry = place.is_to_retry || place.is_failed;
}

void Journal::retry_cut(int64_t context) {
  for (auto& [item, place] : places_) {
    place.is_to_retry = place.is_to_retry || (place.context > 0 && place.context < context);
  }
}

Journal::Tally Journal::tally(int64_t count) const {
  Tally found;
  for (int64_t item = 0; item < count; ++item) {
    if (is_done(item)) found = {found.done + 1, found.failed + (has_failed(item) ? 1 : 0)};
  }
  return found;
}

void Journal::append(int64_t item, const Record& record) {
  lease_.confirm();
  const std::string line = line_of(item, record);
  try {
    file_.write_at(end_, std::as_bytes(std::span(line)));
  } catch (const InputError& error) {
    fail("{}; the items before are kept, so fix that and run the same command again", error.what());
  }
  places_[item] = {end_,  std::ssize(line) - 1, record.is_failed, !record.images.empty(),
                   false, record.context};
  end_ += std::ssize(line);
  is_synced_ = false;
}

void Journal::sync() {
  if (!std::exchange(is_synced_, true)) file_.sync();
}

void log_resumption(const Journal::Tally& found, int64_t count) {
  if (found.done == 0) return;
  const std::string failures =
      found.failed > 0 ? fmt::format(", of which {} failed; --retry-failed runs those again", found.failed)
                       : "";
  if (found.done == count) {
    log_info("nothing to run: an earlier run finished all {}{}", counted(count, "item"), failures);
  } else {
    log_info("resuming after {} of {}{}", found.done, counted(count, "item"), failures);
  }
}

}  // namespace shoal
