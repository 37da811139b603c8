#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "batch/lease.h"
#include "batch/origin.h"

namespace shoal {

// The finished items of a run, in a file that only grows. Its first line is the origin. Each other line is an
// item, with a checksum of all that follows the checksum:
//
//   {"sum":"<digest>","item":7,"failed":false,"pictures":"<digest>","data":{...}}
//
// An item's last sound line counts. Only where that lies is kept in memory.
class Journal {
 public:
  struct Record {
    bool is_failed = false;
    std::string pictures;  // see digest_of_pictures
    std::string data;      // a JSON object, on one line
  };

  // Opens or begins the journal of `subject`, the file or folder that the user named. Throws if it holds
  // items of another origin. The lease must outlive it.
  Journal(const Path& path, std::string subject, const Origin& origin, Lease& lease);

  bool has(int64_t item) const { return places_.contains(item); }
  bool has_failed(int64_t item) const { return has(item) && places_.at(item).is_failed; }
  Record read(int64_t item) const;
  // Whether it succeeded on picture files, which must then stay as they were. A failed item's may be mended.
  bool rests_on_pictures(int64_t item) const {
    return has(item) && places_.at(item).has_pictures && !has_failed(item);
  }
  void require_same_pictures(int64_t item, const std::vector<std::string>& sources,
                             std::string_view place) const;

  // Whether an item needs no more work.
  bool is_done(int64_t item) const { return has(item) && !places_.at(item).is_to_retry; }
  // Those that have failed so far are not done any more.
  void retry_failed();
  struct Tally {
    int64_t done = 0;
    int64_t failed = 0;  // of those
  };
  // Of the first `count` items.
  Tally tally(int64_t count) const;

  // From then on the item survives a kill, and after `sync` a crash of the machine.
  void append(int64_t item, const Record& record);
  void sync();

 private:
  struct Place {
    int64_t offset = 0;
    int64_t length = 0;
    bool is_failed = false;
    bool has_pictures = false;
    bool is_to_retry = false;
  };

  // Returns the origin, if there is one.
  std::optional<Origin> scan();
  [[noreturn]] void refuse(std::string_view changes) const;

  std::string subject_;
  Lease& lease_;
  File file_;
  int64_t end_ = 0;  // of the last whole line
  bool is_synced_ = true;
  std::unordered_map<int64_t, Place> places_;  // by item
};

// Says how much of a run of `count` items was found done, if any was.
void log_resumption(const Journal::Tally& found, int64_t count);

}  // namespace shoal
