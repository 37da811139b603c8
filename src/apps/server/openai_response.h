#pragma once

#include <span>
#include <string>
#include <string_view>

#include "apps/server/choice_writer.h"

namespace shoal::server {

// Writes the response to one of OpenAI's requests as JSON text. The request and the model must outlive it.
class OpenAiResponse {
 public:
  OpenAiResponse(const OpenAiRequest& request, const ServedModel& model);

  ChoiceWriter new_writer(int64_t index) const;
  // Of a stream.
  std::string chunk(std::string_view choice) const;
  // Of a stream, this has only the usage.
  std::string whole(std::span<const Result> results) const;

 private:
  std::string write_usage(std::span<const Result> results) const;

  const OpenAiRequest& request_;
  const Tokenizer* tokenizer_;
  std::string heading_;  // the fields that every chunk repeats
};

}  // namespace shoal::server
