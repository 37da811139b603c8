#include "apps/eval/compare/stored_run.h"

#include <nlohmann/json.hpp>

#include "apps/eval/results/summary.h"
#include "base/error.h"

namespace shoal::eval {
namespace {

[[noreturn]] void refuse_unfinished(const Path& folder) {
  fail("{}: holds an evaluation that has not finished; run its command again", folder.string());
}

File journal_in(const Path& folder) {
  if (!path_exists(folder / "journal.jsonl")) {
    fail("{}: lacks its journal.jsonl, which says what data it ran on", folder.string());
  }
  return File::open(folder / "journal.jsonl");
}

}  // namespace

JsonObject load_summary(Path& folder) {
  std::error_code absent;
  if (std::filesystem::is_regular_file(folder, absent)) {
    folder = folder.has_parent_path() ? folder.parent_path() : ".";
  }
  if (!path_exists(folder / "summary.json")) {
    if (path_exists(folder / "journal.jsonl")) refuse_unfinished(folder);
    fail("{}: has no summary.json; give the --output folder of an `eval` that has finished", folder.string());
  }
  JsonObject summary = JsonObject::load(folder / "summary.json");
  if (summary.count("format_version") > kResultsFormatVersion) {
    summary.reject("format_version", "needs a newer Shoal");
  }
  return summary;
}

StoredRun::StoredRun(const Path& folder, JsonObject summary)
    : folder_(folder),
      summary_(std::move(summary)),
      journal_(journal_in(folder)),
      origin_(journal_.stored_origin().value_or(Origin())),
      data_digest_(origin_.digests[kDataDigest]) {
  for (int64_t index = 0, end = count(); index < end; ++index) {
    if (!journal_.has(index)) refuse_unfinished(folder_);
  }
  if (figures().empty()) return;
  metric_ = blaming(summary_.origin(), [&] {
    return metric_named(summary_.object("settings").required<std::string>("metric"));
  });
}

Json StoredRun::settings() const {
  Json all = summary_.object("settings").json();
  // Paths do not matter, since the digests tell whether the files differ.
  all.erase("data");
  all.erase("fewshot_data");
  for (const auto& [name, digest] : origin_.digests) all["digest of " + name] = digest;
  for (const char* key : {"layouts", "hardware", "self_check_fallbacks", "shoal_version"}) {
    if (summary_.has(key)) all[key] = summary_.json().at(key);
  }
  return all;
}

FinishedItem StoredRun::item(int64_t index, std::string* images) const try {
  const StoredJournal::Record record = journal_.read(index);
  if (images != nullptr) *images = record.images;
  return FinishedItem::from_json(record.data);
} catch (const Json::exception&) {
  fail("{}: item {} of journal.jsonl is no result of `eval`", folder_.string(), index);
}

}  // namespace shoal::eval
