#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "apps/runs/lease.h"
#include "apps/runs/stored_journal.h"

namespace shoal {

// A journal that this job holds, and adds to.
class Journal : public StoredJournal {
 public:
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

  // Whether it succeeded on image files, which must then stay as they were. A failed item's may be fixed.
  bool rests_on_images(int64_t item) const { return place_of(item).has_images && !has_failed(item); }
  void require_same_images(int64_t item, const std::string& digest, std::string_view place) const;

  // Whether an item needs no more work.
  bool is_done(int64_t item) const { return has(item) && !place_of(item).is_to_retry; }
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
  [[noreturn]] void refuse(std::string_view changes) const;
  std::string header() const;
  // Replaces the file by one with today's header, atomically.
  void rewrite(const Migration& migration);

  std::string subject_;
  Lease& lease_;
  Origin origin_;
  bool is_synced_ = true;
};

// Says how much of a run of `count` items was found done, if any was.
void log_resumption(const Journal::Tally& found, int64_t count, std::string_view prefix = "");

}  // namespace shoal
