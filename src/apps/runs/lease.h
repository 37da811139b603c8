#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <thread>

#include "base/file.h"
#include "base/units.h"

namespace shoal {

// One job's exclusive right to some results, held as a file that it keeps rewriting. That needs no flock and
// no common clock. A holder on this machine is dead when its process is; one elsewhere, when the file stands
// still.
class Lease {
 public:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds kExpiry{10};

  // Throws if a living job holds it. `subject` is what it guards, for messages.
  Lease(Path file, std::string subject, Seconds expiry = kExpiry);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // To be called before each write. Throws if this job stood still for so long that another took over.
  void confirm();

 private:
  bool try_to_create(const Path& file) const;
  // Returns once the lease that reads `seen` is gone or its holder dead. Throws if that lives.
  void outwait(const std::string& seen) const;
  bool try_to_take_over(const std::string& stale) const;
  // These need the mutex.
  std::string contents() const;
  bool is_mine() const;
  void renew();

  Path file_;
  std::string subject_;
  Seconds expiry_;
  std::string holder_;  // the file's first line; a count of renewals follows

  std::mutex mutex_;
  int64_t renewals_ = 0;
  Stopwatch since_renewal_;
  std::jthread keeper_;
};

}  // namespace shoal
