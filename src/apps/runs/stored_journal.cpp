#include "apps/runs/stored_journal.h"

#include <fstream>

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/units.h"

namespace shoal {
namespace {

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

Origin::Entries entries_of(const JsonObject& object) {
  Origin::Entries entries;
  for (const std::string& key : object.keys()) entries[key] = object.required<std::string>(key);
  return entries;
}

}  // namespace

StoredJournal::StoredJournal(File file) : file_(std::move(file)) { scan(); }

std::string StoredJournal::line_of(int64_t item, const Record& record) {
  const std::string images = record.images.empty() ? "" : fmt::format(R"(,"pictures":"{}")", record.images);
  const std::string context = record.context == 0 ? "" : fmt::format(R"(,"context":{})", record.context);
  return with_sum(fmt::format(R"("item":{},"failed":{}{}{}{}{}}})", item, record.is_failed, images, context,
                              kBeforeData, record.data)) +
         "\n";
}

void StoredJournal::scan() {
  places_.clear();
  std::ifstream lines(file_.name());
  std::string line;
  // A line without its break was cut off by a kill or a full disk.
  const auto next_line = [&] { return std::getline(lines, line) && !lines.eof(); };
  if (!next_line() && !lines.bad()) return;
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
    set_place(head.required<int64_t>("item"),
              {end_, std::ssize(line), static_cast<int32_t>(head.get<int64_t>("context", 0)),
               head.required<bool>("failed"), head.has("pictures")});
  }
  if (lines.bad()) fail("{}: cannot read: {}", file_.name(), system_error_text());
  if (!damaged.empty()) {
    log_warning("{}: ignoring {}, the first at line {}; an item without a sound line runs again",
                file_.name(), counted(std::ssize(damaged), "damaged line"), damaged.front());
  }
  stored_origin_ = {entries_of(header.object("digests")), entries_of(header.object("settings"))};
}

StoredJournal::Record StoredJournal::read(int64_t item) const {
  expect(has(item), "an item that the journal has");
  const Place place = place_of(item);
  const std::string line = file_.text_at(place.offset, place.length);
  if (!is_sound(line)) fail("{}: was changed during the run; run the same command again", file_.name());
  const size_t data = line.find(kBeforeData) + kBeforeData.size();
  return {place.is_failed, head_of(line, file_.name()).get<std::string>("pictures", ""),
          line.substr(data, line.size() - data - 1), place.context};
}

StoredJournal::Place StoredJournal::place_of(int64_t item) const {
  const auto block = places_.find(item / kBlockItems);
  return item < 0 || block == places_.end() ? Place() : block->second[item % kBlockItems];
}

void StoredJournal::set_place(int64_t item, const Place& place) {
  if (item >= 0) places_[item / kBlockItems][item % kBlockItems] = place;
}

void StoredJournal::for_each_place(const std::function<void(int64_t, Place&)>& visit) {
  for (auto& [number, block] : places_) {
    for (int64_t i = 0; i < kBlockItems; ++i) {
      if (block[i].length > 0) visit((number * kBlockItems) + i, block[i]);
    }
  }
}

}  // namespace shoal
