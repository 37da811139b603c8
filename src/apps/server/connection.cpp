#include "apps/server/connection.h"

#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <poll.h>

#include <algorithm>
#include <tuple>

namespace shoal::server {

namespace asio = boost::asio;

Connection::Inbox::Inbox(Connection& connection) : connection_(connection) {
  outbox_ = std::make_shared<Outbox>(
      [executor = connection.socket_.get_executor(), target = connection.weak_from_this()] {
        asio::post(executor, [target] {
          if (const std::shared_ptr<Connection> alive = target.lock()) alive->ring();
        });
      });
  ++connection.inboxes_;
}

Connection::Inbox::~Inbox() {
  outbox_->abandon();
  --connection_.inboxes_;
}

Task<Outbox::Mail> Connection::Inbox::receive() {
  while (true) {
    if (std::optional<Outbox::Mail> mail = outbox_->take()) co_return *std::move(mail);
    co_await connection_.sleep();
  }
}

Connection::Connection(Socket socket, double timeout)
    : socket_(std::move(socket)), bell_(socket_.get_executor(), Clock::time_point::max()), timeout_(timeout) {
  boost::system::error_code ignored;
  std::ignore = socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
  std::ignore = socket_.set_option(Socket::keep_alive(true), ignored);
}

double Connection::seconds_allowed_for(int64_t bytes) const {
  constexpr double kLeastBytesPerSecond = 16 << 10;
  return timeout() + (static_cast<double>(bytes) / kLeastBytesPerSecond);
}

void Connection::begin_transfer() {
  transfer_start_ = Clock::now();
  transferred_ = 0;
  note_progress(0);
}

void Connection::note_progress(size_t bytes) {
  transferred_ += static_cast<int64_t>(bytes);
  const Seconds allowed = std::min<Seconds>(Clock::now() - transfer_start_ + timeout_,
                                            Seconds(seconds_allowed_for(transferred_)));
  deadline_ = transfer_start_ + std::chrono::duration_cast<Clock::duration>(allowed);
}

Task<> Connection::send(std::string_view bytes) {
  begin_transfer();
  while (!bytes.empty()) {
    const size_t sent = co_await socket_.async_write_some(asio::buffer(bytes), asio::use_awaitable);
    bytes.remove_prefix(sent);
    note_progress(sent);
  }
  end_transfer();
}

Task<> Connection::linger() {
  socket_.shutdown(Socket::shutdown_send);
  begin_transfer();
  std::vector<char> discarded(size_t{1} << 16);
  while (true) co_await socket_.async_read_some(asio::buffer(discarded), asio::use_awaitable);
}

Task<> Connection::sleep() {
  boost::system::error_code rung;
  if (socket_.is_open()) co_await bell_.async_wait(asio::redirect_error(asio::use_awaitable, rung));
  if (!socket_.is_open()) throw boost::system::system_error(asio::error::connection_aborted);
}

void Connection::check() {
  pollfd hangup = {.fd = socket_.native_handle(), .events = POLLRDHUP};
  if (Clock::now() > deadline_ || (awaits_answers() && poll(&hangup, 1, 0) > 0)) close();
}

void Connection::close() {
  boost::system::error_code ignored;
  std::ignore = socket_.close(ignored);
  ring();
}

}  // namespace shoal::server
