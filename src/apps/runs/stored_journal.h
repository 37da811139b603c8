#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "apps/runs/origin.h"
#include "base/file.h"

namespace shoal {

// The finished items of a run, in a file that only grows. Its first line is the origin. Each other line is an
// item, with a checksum of all that follows the checksum:
//
//   {"sum":"<digest>","item":7,"failed":false,"pictures":"<digest>","context":4096,"data":{...}}
//
// An item's last sound line counts. Only where that lies is kept in memory. This class reads such a file, and
// Journal also writes it.
class StoredJournal {
 public:
  static constexpr int64_t kFormatVersion = 2;

  struct Record {
    bool is_failed = false;
    std::string images;   // see ImageFiles::digest
    std::string data;     // a JSON object, on one line
    int64_t context = 0;  // in tokens, if a longer one might have given another result
  };

  explicit StoredJournal(File file);

  int64_t version() const { return version_; }
  // Absent if not even the first line is whole.
  const std::optional<Origin>& stored_origin() const { return stored_origin_; }
  // See Session::weight_digests.
  const Origin::Entries& weights() const { return weights_; }

  bool is_empty() const { return places_.empty(); }
  bool has(int64_t item) const { return place_of(item).length > 0; }
  bool has_failed(int64_t item) const { return place_of(item).is_failed; }
  Record read(int64_t item) const;

 private:
  friend class Journal;

  // Items are numbered densely, but a file cannot be trusted with the size of one array.
  static constexpr int64_t kBlockItems = 64;

  struct Place {
    int64_t offset = 0;
    int64_t length = 0;  // 0 for an item without a line
    int32_t context = 0;
    bool is_failed = false;
    bool has_images = false;
    bool is_to_retry = false;
  };

  static std::string line_of(int64_t item, const Record& record);

  // Reads the file anew.
  void scan();
  Place place_of(int64_t item) const;
  void set_place(int64_t item, const Place& place);
  // In order of the items.
  void for_each_place(const std::function<void(int64_t item, Place&)>& visit);

  File file_;
  int64_t version_ = kFormatVersion;
  Origin::Entries weights_;
  std::string weight_stamp_;
  int64_t end_ = 0;  // of the last whole line
  std::optional<Origin> stored_origin_;
  std::map<int64_t, std::array<Place, kBlockItems>> places_;  // by item / kBlockItems
};

}  // namespace shoal
