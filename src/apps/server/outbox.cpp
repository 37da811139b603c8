#include "apps/server/outbox.h"

namespace shoal::server {

void Outbox::hold_until_closed(Quota::Share seat) {
  const std::lock_guard lock(mutex_);
  if (!is_closed_) seat_ = std::move(seat);
}

void Outbox::append_event(std::string_view data) {
  if (!data.empty()) mail_.response.body.append("data: ").append(data).append("\n\n");
}

void Outbox::announce() {
  if (!std::exchange(has_mail_, true)) wake_();
}

void Outbox::send_event(std::string_view json) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return;
  mail_.is_stream = true;
  mail_.response.content_type = "text/event-stream; charset=utf-8";
  mail_.response.header = "Cache-Control: no-cache\r\n";
  append_event(json);
  announce();
}

void Outbox::finish(Response response) {
  const std::lock_guard lock(mutex_);
  if (is_closed_.exchange(true)) return;
  seat_ = {};
  if (mail_.is_stream) {
    append_event(response.body);
    append_event("[DONE]");
  } else {
    mail_.response = std::move(response);
  }
  mail_.is_last = true;
  announce();
}

std::optional<Outbox::Mail> Outbox::take() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_mail_, false)) return std::nullopt;
  std::string body = std::exchange(mail_.response.body, {});
  Mail taken = mail_;
  taken.response.body = std::move(body);
  return taken;
}

void Outbox::abandon() {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return;
  is_abandoned_ = true;
  is_closed_ = true;
  seat_ = {};
}

}  // namespace shoal::server
