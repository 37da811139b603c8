#include "apps/server/websocket.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <deque>

#include "base/units.h"

namespace shoal::server {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace websocket = beast::websocket;

// A simulator can hold its client up for minutes between episodes.
constexpr double kIdleTimeouts = 10;
constexpr size_t kMaxUnanswered = 64;

websocket::close_code close_code_for(int status) {
  if (status == 413) return websocket::close_code::too_big;
  return status == 429 ? websocket::close_code::try_again_later : websocket::close_code::internal_error;
}

// One task reads while another answers, so that pings are returned however long an answer takes.
class Conversation {
 public:
  Conversation(Connection& connection, Service& service)
      : connection_(connection.shared_from_this()), service_(service), stream_(connection.socket()) {
    const auto after = [&](double timeouts) {
      return std::chrono::duration_cast<websocket::stream_base::duration>(
          std::chrono::duration<double>(timeouts * connection.timeout()));
    };
    stream_.set_option(
        websocket::stream_base::timeout{after(1), after(kIdleTimeouts), /*keep_alive_pings=*/true});
    // Beast would enforce a limit by resetting the connection, which loses the reason.
    stream_.read_message_max(0);
    stream_.auto_fragment(false);
  }

  Task<> open(const beast::http::request<beast::http::string_body>& upgrade) {
    co_await stream_.async_accept(upgrade, asio::use_awaitable);
    co_await send(service_.greeting(), /*is_text=*/false);
  }

  Task<> read_messages() {
    while (true) {
      while (unanswered_.size() >= kMaxUnanswered) co_await connection_->sleep();
      co_await read_message();
    }
  }

  Task<> write_answers() {
    int fatal_status = 0;
    while (fatal_status == 0) {
      while (unanswered_.empty()) co_await connection_->sleep();
      const Outbox::Mail mail = co_await unanswered_.front().receive();
      if (mail.response.content_type == kTextType) fatal_status = mail.response.status;
      co_await send(mail.response.body, /*is_text=*/fatal_status != 0);
      unanswered_.pop_front();
      connection_->ring();
    }
    const websocket::close_reason reason(close_code_for(fatal_status));
    co_await stream_.async_close(reason, asio::use_awaitable);
  }

  void end() { connection_->close(); }

 private:
  Task<> read_message() {
    constexpr size_t kPieceBytes = 1 << 20;
    const int64_t limit = service_.options().max_body_size;
    beast::flat_buffer message;
    Quota::Share memory(service_.memory());
    std::optional<Refusal> refusal;
    int64_t size = 0;
    Stopwatch clock;
    do {
      const auto more =
          static_cast<int64_t>(co_await stream_.async_read_some(message, kPieceBytes, asio::use_awaitable));
      if (size == 0) clock = {};
      size += more;
      if (size > limit) {
        refusal = service_.refuse_size();
      } else if (!refusal && !memory.grow(more)) {
        refusal = service_.refuse_memory();
      }
      if (refusal) message.clear();
      if (clock.seconds() > connection_->seconds_allowed_for(std::min(size, limit))) end();
    } while (!stream_.is_message_done());

    if (!stream_.got_binary()) refusal = Refusal{400, "a message must be binary MessagePack, not text"};
    const std::shared_ptr<Outbox> outbox = unanswered_.emplace_back(*connection_).outbox();
    if (refusal) {
      outbox->finish(refusal->to_plain_text());
    } else {
      service_.post_message({static_cast<const char*>(message.data().data()), message.size()},
                            std::move(memory), outbox);
    }
  }

  Task<> send(const std::string& message, bool is_text) {
    stream_.text(is_text);
    connection_->begin_transfer();
    co_await stream_.async_write(asio::buffer(message), asio::use_awaitable);
    connection_->end_transfer();
  }

  std::shared_ptr<Connection> connection_;
  Service& service_;
  websocket::stream<Socket&, /*deflateSupported=*/false> stream_;
  std::deque<Connection::Inbox> unanswered_;  // in the order of their requests
};

}  // namespace

Task<> serve_websocket(Connection& connection, Service& service,
                       const beast::http::request<beast::http::string_body>& upgrade) {
  const auto conversation = std::make_shared<Conversation>(connection, service);
  co_await conversation->open(upgrade);
  // Whichever task ends first ends the other.
  const auto on_end = [conversation](const std::exception_ptr& /*how*/) { conversation->end(); };
  asio::co_spawn(connection.socket().get_executor(), conversation->read_messages(), on_end);
  asio::co_spawn(connection.socket().get_executor(), conversation->write_answers(), on_end);
  while (true) co_await connection.sleep();
}

}  // namespace shoal::server
