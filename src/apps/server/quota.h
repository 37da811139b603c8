#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace shoal::server {

// A bounded amount of something, which any thread may take from. It must outlive its shares.
class Quota {
 public:
  // Gives back what it holds when it goes.
  class Share {
   public:
    Share() = default;
    explicit Share(Quota& quota) : quota_(&quota) {}
    Share(Share&& other) noexcept : quota_(other.quota_), amount_(std::exchange(other.amount_, 0)) {}
    Share& operator=(Share other) noexcept {
      std::swap(quota_, other.quota_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    ~Share() {
      if (amount_ > 0) quota_->used_ -= amount_;
    }

    // Returns whether there was room.
    bool grow(int64_t more) {
      int64_t used = quota_->used_;
      do {
        if (used + more > quota_->limit_) return false;
      } while (!quota_->used_.compare_exchange_weak(used, used + more));
      amount_ += more;
      return true;
    }

   private:
    Quota* quota_ = nullptr;
    int64_t amount_ = 0;
  };

  explicit Quota(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

 private:
  int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace shoal::server
