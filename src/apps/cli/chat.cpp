#include <algorithm>

#include "apps/cli/commands.h"
#include "apps/cli/keyboard.h"
#include "apps/cli/thinking_display.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/session.h"
#include "image/image.h"
#include "text/strings.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

// shoal-run knows by its start that Ctrl-C now stops only an answer.
constexpr std::string_view kHelp =
    "type a message, or /image FILE to attach an image to the next one, /clear to start over, or /exit; end "
    "a "
    "line with \\ to go on in the next";

// As a terminal writes the name of a file that is dropped on it.
std::string path_in(std::string_view typed) {
  const bool is_quoted =
      typed.size() > 1 && (typed[0] == '"' || typed[0] == '\'') && typed.back() == typed[0];
  std::string path(is_quoted ? typed.substr(1, typed.size() - 2) : typed);
  for (size_t at = path.find("\\ "); !is_quoted && at != std::string::npos; at = path.find("\\ ", at)) {
    path.erase(at, 1);
  }
  return path;
}

// It lives on rank 0.
class Conversation {
 public:
  Conversation(const Chat& command, const Job& job, const Frontend& frontend, Coordinator& coordinator)
      : command_(command),
        job_(job),
        frontend_(frontend),
        coordinator_(coordinator),
        attached_(command.images) {
    start_over();
  }

  // Returns whether nothing failed.
  bool run() {
    if (Keyboard::is_attended()) log_info("{}", kHelp);
    bool has_failed = false;
    while (const std::optional<std::string> message = read_message()) {
      const std::string_view text = trimmed(*message);
      if (text == "/exit" || text == "/quit") break;
      try {
        if (!text.empty()) handle(text);
      } catch (const InputError& error) {
        log_warning("{}", error.what());
        has_failed = true;
      }
    }
    return !has_failed || Keyboard::is_attended();
  }

 private:
  void start_over() {
    request_ = {.options = command_.generation};
    if (command_.system) request_.messages.push_back({"system", {{*command_.system}}});
  }

  void invite(std::string_view sign) const {
    if (Keyboard::is_attended()) output_.write(sign);
  }

  // Absent at the end of the input.
  std::optional<std::string> read_message() {
    std::string message;
    invite("> ");
    while (!keyboard_.is_at_end() && !job_.is_draining() && !job_.is_ending()) {
      const std::optional<std::string> line = keyboard_.read_line(100ms);
      if (line && !line->ends_with('\\')) return message + *line;
      if (line) {
        message += line->substr(0, line->size() - 1) + "\n";
        invite(". ");
      } else if (keyboard_.take_interrupt()) {
        message.clear();
        invite("\nCtrl-D or /exit leaves.\n> ");
      }
    }
    invite("\n");
    return std::nullopt;
  }

  void handle(std::string_view text) {
    const std::string_view word = split_words(text).front();
    const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0; };
    if (word == "/image") {
      if (word == text) fail("/image needs the name of a file");
      std::string path = path_in(trimmed(text.substr(word.size())));
      ImageFile::read(path).count_pixels();
      attached_.push_back(std::move(path));
    } else if (text == "/clear") {
      start_over();
      attached_.clear();
    } else if (text == word && text.starts_with('/') && std::ranges::all_of(text.substr(1), is_letter)) {
      log_info("{}", kHelp);
    } else {
      answer(text);
    }
  }

  // A turn that fails leaves the conversation as it was.
  void answer(std::string_view text) {
    Request request = request_;
    Message& question = request.messages.emplace_back(Message{.role = "user"});
    question.parts.resize(attached_.size(), {.is_image = true});
    question.parts.push_back({std::string(text)});
    std::ranges::move(std::exchange(attached_, {}), std::back_inserter(request.images));
    const Result reply = stream(frontend_.prepare(request));
    if (reply.error) fail("{}", *reply.error);
    if (reply.finish_reason == FinishReason::length) log_info("the answer was cut at the length limit");
    request.messages.push_back({.role = "assistant", .parts = {{std::string(trimmed(reply.text))}}});
    request_ = std::move(request);
  }

  // After Ctrl-C, the reply is what has been shown.
  Result stream(PreparedRequest prepared) {
    Result reply;
    ThinkingDisplay thinking;
    const auto on_token = [&](std::string_view text, const Result& so_far) {
      thinking.show(so_far, /*has_ended=*/!text.empty());
      if (reply.text.empty()) text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
      output_.write(text);
      reply.text += text;
    };
    const int64_t ticket =
        coordinator_.submit(std::move(prepared), {on_token, [&](Result whole) { reply = std::move(whole); }});
    while (!coordinator_.is_idle()) {
      if (keyboard_.take_interrupt() || job_.is_drain_overdue()) coordinator_.cancel(ticket);
      if (!coordinator_.is_idle()) coordinator_.advance();
    }
    thinking.show(reply, /*has_ended=*/true);
    output_.write("\n");
    return reply;
  }

  const Chat& command_;
  const Job& job_;
  const Frontend& frontend_;
  Coordinator& coordinator_;
  Keyboard keyboard_;
  File output_ = File::standard_output();
  Request request_;
  std::vector<std::string> attached_;  // to the next message
};

}  // namespace

int Chat::run(Job& job) const {
  job.on_rank_zero([&] {
    validate_defaults(generation);
    for (const std::string& image : images) ImageFile::read(image).count_pixels();
  });
  Session session(job, engine);
  job.on_rank_zero([&] {
    if (session.frontend().policy() != nullptr || !session.frontend().has_chat_format()) {
      fail("{}: has no chat template; give one with --chat-template, or use `shoal generate`", engine.model);
    }
  });
  bool has_succeeded = true;
  session.run([&](Coordinator& coordinator) {
    job.wait_for_drains();
    has_succeeded = Conversation(*this, job, session.frontend(), coordinator).run();
    if (job.is_draining()) throw Interruption("stopped by SIGUSR1");
  });
  return job.all_gather(has_succeeded ? 0 : kExitItemsFailed).front();
}

}  // namespace shoal::cli
