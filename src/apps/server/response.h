#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/error.h"

namespace shoal::server {

inline constexpr std::string_view kJsonType = "application/json";
inline constexpr std::string_view kTextType = "text/plain; charset=utf-8";

// What goes back to a client, over either transport.
struct Response {
  int status = 200;
  std::string body;
  std::string_view content_type = kJsonType;
  std::string_view header;  // one more line, with its line break
};

class UnknownModel : public BadKey {
 public:
  explicit UnknownModel(const std::string& message) : BadKey("model", message) {}
};

// Why a request gets no answer.
struct Refusal {
  // Logs it too, unless it is the client's fault.
  static Refusal of(const std::exception& error);
  // In OpenAI's shape.
  Response to_json() const;
  Response to_plain_text() const { return {status, message, kTextType}; }

  int status = 400;
  std::string message;
  std::string param;  // the field at fault, if one is
  std::string_view code;
};

}  // namespace shoal::server
