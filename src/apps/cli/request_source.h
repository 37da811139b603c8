#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "apps/cli/openai_batch.h"
#include "base/json.h"
#include "engine/request_keys.h"
#include "engine/result_json.h"
#include "shoal/request.h"

namespace shoal::cli {

// The requests of an --input, in order.
class RequestSource {
 public:
  struct Entry {
    Label label;
    std::string place;  // for messages; empty if they name it anyway
    Request request;
    std::optional<std::string> error;  // a bad line fails alone
    int64_t sample_count = 1;
    std::vector<std::string> keys;  // as the line spells them
    // If it is one, `request` has only its images.
    std::shared_ptr<OpenAiBatchLine> batch_line;
  };

  struct LineFormat {
    // For the requests of `generate`. The options must outlive it.
    static LineFormat of_text(const GenerationOptions& defaults);

    // Image paths start from `folder`.
    std::function<Request(const JsonObject& line, const Path& folder)> read;
    KeyList keys;
    bool is_for_text = false;  // then keys have other spellings, and `n` counts
    std::optional<int64_t> run_seed;
    const server::ServedModel* batch_model = nullptr;  // with one, lines may be those of an OpenAI batch file
  };

  // JSON Lines or an array from a path, or from standard input for -.
  static std::unique_ptr<RequestSource> of_lines(const std::string& input, LineFormat format);
  // `request` for each image or page in a folder and below, in order of their paths.
  static std::unique_ptr<RequestSource> of_images(const std::string& folder, const Request& request);
  virtual ~RequestSource() = default;

  // Absent at the end, or if nothing comes in time.
  virtual std::optional<Entry> next(std::chrono::milliseconds patience) = 0;
  virtual bool is_at_end() const = 0;

  // A pipe is not, and lacks the other two.
  virtual bool is_repeatable() const = 0;
  virtual std::string digest() const = 0;
  virtual void rewind() = 0;
};

}  // namespace shoal::cli
