#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include "apps/server/quota.h"
#include "apps/server/response.h"

namespace shoal::server {

// Carries one response from the threads that make it to its connection. No call waits for the other side.
class Outbox {
 public:
  struct Mail {
    Response response;  // of a stream, the events since the last mail
    bool is_stream = false;
    bool is_last = false;
  };

  // `wake` says that there is mail. It may run on any thread.
  explicit Outbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  // Finished or abandoned. Whatever is sent after that is dropped.
  bool is_closed() const { return is_closed_; }
  bool is_abandoned() const { return is_abandoned_; }

  // It is given back before the client hears of the end, so that its next request finds room.
  void hold_until_closed(Quota::Share seat);
  // Makes the response a stream of server-sent events, and adds one unless `json` is empty.
  void send_event(std::string_view json);
  // Of a stream, the body is the last event, if any.
  void finish(Response response);

  // For the connection.
  std::optional<Mail> take();
  void abandon();

 private:
  void append_event(std::string_view data);
  void announce();

  std::mutex mutex_;
  std::function<void()> wake_;
  Quota::Share seat_;
  Mail mail_;
  bool has_mail_ = false;
  std::atomic<bool> is_closed_ = false;
  std::atomic<bool> is_abandoned_ = false;
};

}  // namespace shoal::server
