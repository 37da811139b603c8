#include "apps/runs/journal.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"

namespace shoal {

Journal::Journal(const Path& path, std::string subject, const Origin& origin, Lease& lease)
    : StoredJournal(File::open_for_update(path)),
      subject_(std::move(subject)),
      lease_(lease),
      origin_(origin) {
  if (std::optional<Origin> earlier = stored_origin(); earlier && !is_empty()) {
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
  std::vector<int64_t> retried;
  const Path path = file_.name();
  replace_file(path, [&](const Path& partial) {
    File file = File::open_for_writing(partial);
    file.truncate();
    file.write(header());
    for_each_place([&](int64_t item, const Place& place) {
      const std::optional<Record> record = migration(item, read(item));
      if (record) file.write(line_of(item, *record));
      if (place.is_to_retry) retried.push_back(item);
    });
    file.sync();
    file.close();
    lease_.confirm();
  });
  file_ = File::open_for_update(path);
  scan();
  for_each_place(
      [&](int64_t item, Place& place) { place.is_to_retry = std::ranges::binary_search(retried, item); });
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

void Journal::refuse(std::string_view changes) const {
  fail("{}: holds the results of another run: {}; delete it to start again, or choose another --output",
       subject_, changes);
}

void Journal::require_same_images(int64_t item, const std::string& digest, std::string_view place) const {
  if (read(item).images != digest) refuse_images(place);
}

void Journal::refuse_images(std::string_view place) const {
  refuse(fmt::format("the data has changed: an image of {} is different or missing", place));
}

void Journal::retry_failed() {
  for_each_place(
      [](int64_t /*item*/, Place& place) { place.is_to_retry = place.is_to_retry || place.is_failed; });
}

void Journal::retry_cut(int64_t context) {
  for_each_place([&](int64_t /*item*/, Place& place) {
    place.is_to_retry = place.is_to_retry || (place.context > 0 && place.context < context);
  });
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
  set_place(item, {end_, std::ssize(line) - 1, static_cast<int32_t>(record.context), record.is_failed,
                   !record.images.empty()});
  end_ += std::ssize(line);
  is_synced_ = false;
}

void Journal::sync() {
  if (!std::exchange(is_synced_, true)) file_.sync();
}

void log_resumption(const Journal::Tally& found, int64_t count, std::string_view prefix) {
  if (found.done == 0) return;
  const std::string failures =
      found.failed > 0 ? fmt::format(", of which {} failed; --retry-failed runs those again", found.failed)
                       : "";
  if (found.done == count) {
    log_info("{}nothing to run: an earlier run finished all {}{}", prefix, counted(count, "item"), failures);
  } else {
    log_info("{}resuming after {} of {}{}", prefix, found.done, counted(count, "item"), failures);
  }
}

}  // namespace shoal
