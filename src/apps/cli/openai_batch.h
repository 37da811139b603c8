#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "apps/server/openai_request.h"
#include "apps/server/response.h"

namespace shoal::cli {

// One line of an OpenAI batch file, whose body is answered as the server would answer it.
class OpenAiBatchLine {
 public:
  static bool is_one(const JsonObject& line);
  static bool resembles_one(std::string_view broken_line);

  // A line that is wrong in itself gives an object with a `refusal`. Image paths start from `folder`. The
  // model must outlive it.
  OpenAiBatchLine(const JsonObject& line, const server::ServedModel& model, const Path& folder);
  // For a line that is no JSON.
  OpenAiBatchLine(const InputError& error, const server::ServedModel& model);

  // As JSON text.
  const std::string& custom_id() const { return custom_id_; }
  const std::optional<server::Refusal>& refusal() const { return refusal_; }
  std::vector<std::string> images() const;
  void seed_unless_seeded(int64_t seed);

  std::vector<PreparedRequest> prepare();
  // Both give a line of OpenAI's output file, for the `index`th of the input.
  std::string write_answer(int64_t index, std::span<const Result> results) const;
  std::string write_failure(int64_t index, const std::string& message) const;

 private:
  std::string write_line(int64_t index, const server::Response& response, const std::string& error) const;

  const server::ServedModel& model_;
  std::string custom_id_ = "null";
  server::OpenAiRequest request_;
  std::optional<server::Refusal> refusal_;
};

}  // namespace shoal::cli
