// Compares `shoal generate` with a folder of tests/data, on hosts that have no Python.
//   reference-check requests FOLDER                   prints the requests
//   reference-check f32|fast FOLDER RESULTS.jsonl     judges their results

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "weights/safetensors.h"

namespace shoal::testing {
namespace {

constexpr double kMaxF32Error = 2e-4;
constexpr double kMaxMeanFastError = 0.05;
constexpr double kMaxFastError = 0.41;  // that of transformers itself in bfloat16, on the tiny Qwen3.5

Json cases_of(const Path& folder) { return Json::parse(read_file(folder / "cases.json")); }

void print_requests(const Path& folder) {
  for (const Json& one : cases_of(folder)) {
    Json request = {{"prompt", one.at("prompt")}, {"raw", one.at("raw")},
                    {"images", Json::array()},    {"max_tokens", one.at("greedy_ids").size()},
                    {"temperature", 0},           {"ignore_eos", true},
                    {"top_logprobs", 5},          {"return_prompt_ids", true}};
    for (const Json& image : one.at("images")) {
      request["images"].push_back(absolute(folder / image.get<std::string>()).string());
    }
    fmt::print("{}\n", request.dump());
    // Then each later step with upstream's tokens forced, since `fast` may choose others.
    request.update({{"prompt", nullptr}, {"input_ids", one.at("input_ids")}, {"max_tokens", 1}});
    for (size_t step = 1; step < one.at("greedy_ids").size(); ++step) {
      request["input_ids"].push_back(one.at("greedy_ids").at(step - 1));
      fmt::print("{}\n", request.dump());
    }
  }
}

// Of each reported token, up to and with the first step that chose another.
void add_errors(const Json& one, const Json& result, size_t first_step, const SafetensorsFile& upstream,
                std::vector<double>& errors) {
  const std::string name = one.at("name").get<std::string>() + ".logits";
  const StoredTensor stored = {name, &upstream.file(), upstream.tensors().at(name)};
  const std::vector<float> all = stored.read_floats();
  const int64_t width = stored.header.shape.back();
  for (size_t index = 0; index < result.at("token_ids").size(); ++index) {
    const size_t step = first_step + index;
    const std::span logits = std::span(all).subspan(step * width, width);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    for (const Json& pair : result.at("top_logprobs").at(index)) {
      errors.push_back(
          std::abs(pair.at(1).get<double>() - (logits[pair.at(0).get<size_t>()] - std::log(total))));
    }
    if (result.at("token_ids").at(index) != one.at("greedy_ids").at(step)) break;
  }
}

void judge(bool is_exact, const Path& folder, const Path& results) {
  const SafetensorsFile upstream(folder / "expected.safetensors");
  std::istringstream lines(read_file(results));
  std::vector<double> errors;
  const auto next_result = [&] {
    std::string line;
    if (!std::getline(lines, line)) fail("{}: too few results", results.string());
    return Json::parse(line);
  };
  for (const Json& one : cases_of(folder)) {
    const Json result = next_result();
    if (result.at("prompt_token_ids") != one.at("input_ids") ||
        (is_exact && result.at("token_ids") != one.at("greedy_ids"))) {
      fail("case {} has other tokens", one.at("name").dump());
    }
    add_errors(one, result, 0, upstream, errors);
    for (size_t step = 1; step < one.at("greedy_ids").size(); ++step) {
      add_errors(one, next_result(), step, upstream, errors);
    }
  }
  if (errors.empty()) fail("{}: no log-probabilities", results.string());
  const double largest = std::ranges::max(errors);
  const double mean = std::reduce(errors.begin(), errors.end()) / static_cast<double>(errors.size());
  const double limit = is_exact ? kMaxF32Error : kMaxFastError;
  fmt::print("largest error of log-probabilities: {:.2g} (limit {}); mean {:.2g}\n", largest, limit, mean);
  if (largest > limit || mean > kMaxMeanFastError) fail("the error is over the limit");
}

}  // namespace
}  // namespace shoal::testing

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "requests") {
    shoal::testing::print_requests(words[1]);
  } else if (words.size() == 3 && (words[0] == "f32" || words[0] == "fast")) {
    shoal::testing::judge(words[0] == "f32", words[1], words[2]);
  } else {
    shoal::fail("usage: reference-check requests FOLDER, or reference-check f32|fast FOLDER RESULTS");
  }
} catch (const std::exception& error) {
  shoal::log_line(shoal::LogLevel::error, error.what());
  return 1;
}
