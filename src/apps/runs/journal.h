#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "apps/runs/lease.h"
#include "apps/runs/origin.h"

namespace shoal {

// The finished items of a run, in a file that only grows. Its first line is the origin. Each other line is an
// item, with a checksum of all that follows the checksum:
//
//   {"sum":"<digest>","item":7,"failed":false,"pictures":"<digest>","context":4096,"data":{...}}
//
// An item's last sound line counts. Only where that lies is kept in memory.
class Journal {
 public:
  struct Record {
    bool is_failed = false;
    std::string images;   // see ImageFiles::digest
    std::string data;     // a JSON object, on one line
    int64_t context = 0;  // in tokens, if a longer one might have given another result
  };
  // Returns an item's record in today's form, or nothing if the item must run again.
  using Migration = std::function<std::optional<Record>(int64_t item, Record record)>;

  // Opens or begins the journal of `subject`, the file or folder that the user named. Throws if it holds
  // items of another origin. The lease must outlive it.
  Journal(const Path& path, std::string subject, const Origin& origin, Lease& lease);

  // If the journal is of an earlier version, rewrites it, in order of the items. To be called first.
  void migrate(const Migration& migration);

  // Whether the weights need not be read to know that they are those of the items. See Session::weight_stamp.
  bool vouches_for_weights(const std::string& stamp) const {
    return weights_.empty() || stamp == weight_stamp_;
  }
  // Throws if the items came from other weights. To be called before the first `append`.
  void confirm_weights(const Origin::Entries& digests, const std::string& stamp);

  // Throws, saying that the item at `place` had other images.
  [[noreturn]] void refuse_images(std::string_view place) const;

  bool is_empty() const { return places_.empty(); }
  bool has(int64_t item) const { return places_.contains(item); }
  bool has_failed(int64_t item) const { return has(item) && places_.at(item).is_failed; }
  Record read(int64_t item) const;
  // Whether it succeeded on image files, which must then stay as they were. A failed item's may be fixed.
  bool rests_on_images(int64_t item) const {
    return has(item) && places_.at(item).has_images && !has_failed(item);
  }
  void require_same_images(int64_t item, const std::string& digest, std::string_view place) const;

  // Whether an item needs no more work.
  bool is_done(int64_t item) const { return has(item) && !places_.at(item).is_to_retry; }
  // Those that have failed so far are not done any more.
  void retry_failed();
  // Nor are those that ran into the end of a shorter context than this.
  void retry_cut(int64_t context);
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
    bool has_images = false;
    bool is_to_retry = false;
    int64_t context = 0;
  };

  // Returns the origin, if there is one.
  std::optional<Origin> scan();
  [[noreturn]] void refuse(std::string_view changes) const;
  std::string header() const;
  // Replaces the file by one with today's header, atomically.
  void rewrite(const Migration& migration);

  std::string subject_;
  Lease& lease_;
  File file_;
  Origin origin_;
  int64_t version_;
  Origin::Entries weights_;  // see Session::weight_digests
  std::string weight_stamp_;
  int64_t end_ = 0;  // of the last whole line
  bool is_synced_ = true;
  std::unordered_map<int64_t, Place> places_;  // by item
};

// Says how much of a run of `count` items was found done, if any was.
void log_resumption(const Journal::Tally& found, int64_t count);

}  // namespace shoal
