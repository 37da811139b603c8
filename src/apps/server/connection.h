#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>

#include <chrono>
#include <memory>
#include <string_view>
#include <utility>  // which Boost's awaitable.hpp forgets

#include "apps/server/outbox.h"

namespace shoal::server {

template <typename T = void>
using Task = boost::asio::awaitable<T>;
using Socket = boost::asio::ip::tcp::socket;

// A client's socket and its deadline, for the one thread that runs all connections. Closing it makes whatever
// waits on it throw, which ends its tasks.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // The connection's end of an outbox, which it abandons when it goes.
  class Inbox {
   public:
    explicit Inbox(Connection& connection);
    Inbox(const Inbox&) = delete;
    Inbox& operator=(const Inbox&) = delete;
    ~Inbox();

    const std::shared_ptr<Outbox>& outbox() const { return outbox_; }
    // Waits for as long as the client stays.
    Task<Outbox::Mail> receive();

   private:
    Connection& connection_;
    std::shared_ptr<Outbox> outbox_;
  };

  // `timeout` is in seconds.
  Connection(Socket socket, double timeout);

  Socket& socket() { return socket_; }
  double timeout() const { return timeout_.count(); }
  bool awaits_answers() const { return inboxes_ > 0; }

  // A transfer may pause for the timeout, and beyond its first timeout must keep up a least rate.
  double seconds_allowed_for(int64_t bytes) const;
  void begin_transfer();
  void note_progress(size_t bytes);
  void end_transfer() { deadline_ = Clock::time_point::max(); }
  Task<> send(std::string_view bytes);
  // Says that no more will come, and reads on for a while: closing at once would destroy what was last sent.
  Task<> linger();

  // Returns at the next `ring`.
  Task<> sleep();
  void ring() { bell_.cancel(); }

  // A few times a second. Closes it if it is overdue, or if the client has left before its answer.
  void check();
  void close();

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  Socket socket_;
  boost::asio::steady_timer bell_;
  Seconds timeout_;
  Clock::time_point transfer_start_;
  int64_t transferred_ = 0;
  Clock::time_point deadline_ = Clock::time_point::max();
  int inboxes_ = 0;
};

}  // namespace shoal::server
