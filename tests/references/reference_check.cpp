// Compares `shoal generate` or `shoal act` with a folder of reference results, on hosts that have no Python.
//   reference-check [--first-case] requests FOLDER                 prints the requests
//   reference-check [--first-case] f32|fast FOLDER RESULTS.jsonl   judges their results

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
constexpr double kMaxF32ActionError = 1e-3;
constexpr double kMaxFastActionError = 0.05;

Json cases_of(const Path& folder, bool is_first_only) {
  const Json cases = Json::parse(read_file(folder / "cases.json"));
  return is_first_only ? Json::array({cases.at(0)}) : cases;
}

bool is_policy(const Json& cases) { return cases.at(0).contains("instruction"); }

Json images_of(const Json& one, const Path& folder) {
  Json paths = Json::array();
  for (const Json& image : one.at("images")) {
    paths.push_back(absolute(folder / image.get<std::string>()).string());
  }
  return paths;
}

void print_observation(const Json& one, const Path& folder) {
  Json request = {{"images", images_of(one, folder)}, {"return_prompt_ids", true}};
  for (const char* key : {"instruction", "state", "semantic_memory", "cached_current_subtask",
                          "semantic_cache_valid", "num_steps", "seed"}) {
    request[key] = one.at(key);
  }
  fmt::print("{}\n", request.dump());
}

void print_prompts(const Json& one, const Path& folder) {
  Json request = {{"images", images_of(one, folder)},
                  {"max_tokens", one.at("greedy_ids").size()},
                  {"temperature", 0},
                  {"ignore_eos", true},
                  {"top_logprobs", 5},
                  {"return_prompt_ids", true}};
  if (one.contains("prompt")) {
    request.update({{"prompt", one.at("prompt")}, {"raw", one.at("raw")}});
  } else {
    request["input_ids"] = one.at("input_ids");
  }
  fmt::print("{}\n", request.dump());
  // Then each later step with upstream's tokens forced, since `fast` may choose others.
  request.update({{"prompt", nullptr}, {"input_ids", one.at("input_ids")}, {"max_tokens", 1}});
  for (size_t step = 1; step < one.at("greedy_ids").size(); ++step) {
    request["input_ids"].push_back(one.at("greedy_ids").at(step - 1));
    fmt::print("{}\n", request.dump());
  }
}

void print_requests(const Json& cases, const Path& folder) {
  const auto print = is_policy(cases) ? print_observation : print_prompts;
  for (const Json& one : cases) print(one, folder);
}

class Results {
 public:
  explicit Results(const Path& path) : name_(path.string()), lines_(read_file(path)) {}

  Json next() {
    std::string line;
    if (!std::getline(lines_, line)) fail("{}: too few results", name_);
    Json result = Json::parse(line);
    if (result.contains("error")) fail("a request failed: {}", result.at("error").dump());
    return result;
  }

 private:
  std::string name_;
  std::istringstream lines_;
};

StoredTensor tensor_of(const Json& one, const char* suffix, const SafetensorsFile& upstream) {
  const std::string name = one.at("name").get<std::string>() + suffix;
  return {name, &upstream.file(), upstream.tensors().at(name)};
}

// Of each reported token, up to and with the first step that chose another.
void add_errors(const Json& one, const Json& result, size_t first_step, const SafetensorsFile& upstream,
                std::vector<double>& errors) {
  const StoredTensor stored = tensor_of(one, ".logits", upstream);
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

void judge_logprobs(bool is_exact, const Json& cases, const SafetensorsFile& upstream, Results& results) {
  std::vector<double> errors;
  for (const Json& one : cases) {
    const Json result = results.next();
    if (result.at("prompt_token_ids") != one.at("input_ids") ||
        (is_exact && result.at("token_ids") != one.at("greedy_ids"))) {
      fail("case {} has other tokens: {}, not {}", one.at("name").dump(), result.at("token_ids").dump(),
           one.at("greedy_ids").dump());
    }
    add_errors(one, result, 0, upstream, errors);
    for (size_t step = 1; step < one.at("greedy_ids").size(); ++step) {
      add_errors(one, results.next(), step, upstream, errors);
    }
  }
  if (errors.empty()) fail("the results hold no log-probabilities");
  const double largest = std::ranges::max(errors);
  const double mean = std::reduce(errors.begin(), errors.end()) / static_cast<double>(errors.size());
  const double limit = is_exact ? kMaxF32Error : kMaxFastError;
  fmt::print("largest error of log-probabilities: {:.2g} (limit {}); mean {:.3g} (limit {})\n", largest,
             limit, mean, kMaxMeanFastError);
  if (largest > limit || mean > kMaxMeanFastError) fail("the error is over the limit");
}

void require_same_plan(const Json& one, const Json& result) {
  const std::string name = one.at("name").dump();
  Json generated = result.at("token_ids");
  generated.erase(0);  // The first token is the decision.
  if (result.at("prompt_token_ids") != one.at("prompt_ids") || generated != one.at("generated_ids")) {
    fail("case {} has other tokens: {}, not {}", name, generated.dump(), one.at("generated_ids").dump());
  }
  for (const char* key :
       {"semantic_decision", "semantic_memory_add", "semantic_current_subtask", "planner_text"}) {
    if (result.at(key) != one.at(key)) {
      fail("case {}: {} is {}, not {}", name, key, result.at(key).dump(), one.at(key).dump());
    }
  }
}

void judge_actions(bool is_exact, const Json& cases, const SafetensorsFile& upstream, Results& results) {
  double largest = 0;
  for (const Json& one : cases) {
    const Json result = results.next();
    require_same_plan(one, result);
    const std::vector<float> expected =
        tensor_of(one, is_exact ? ".actions" : ".actions_bf16_schedule", upstream).read_floats();
    std::vector<double> actions;
    for (const Json& step : result.at("actions")) {
      for (const Json& joint : step) actions.push_back(joint.get<double>());
    }
    if (actions.size() != expected.size()) {
      fail("case {} has {} action values, not {}", one.at("name").dump(), actions.size(), expected.size());
    }
    for (size_t i = 0; i < actions.size(); ++i) {
      largest = std::max(largest, std::abs(actions[i] - expected[i]));
    }
  }
  const double limit = is_exact ? kMaxF32ActionError : kMaxFastActionError;
  fmt::print("largest error of actions: {:.2g} (limit {})\n", largest, limit);
  if (largest > limit) fail("the error is over the limit");
}

void judge(bool is_exact, const Json& cases, const Path& folder, const Path& results_file) {
  Results results(results_file);
  const auto compare = is_policy(cases) ? judge_actions : judge_logprobs;
  compare(is_exact, cases, SafetensorsFile(folder / "expected.safetensors"), results);
}

void run(std::vector<std::string> words) {
  const bool is_first_only = std::erase(words, "--first-case") > 0;
  if (words.size() == 2 && words[0] == "requests") {
    print_requests(cases_of(words[1], is_first_only), words[1]);
  } else if (words.size() == 3 && (words[0] == "f32" || words[0] == "fast")) {
    judge(words[0] == "f32", cases_of(words[1], is_first_only), words[1], words[2]);
  } else {
    fail("usage: reference-check [--first-case] requests FOLDER, or the same with f32|fast FOLDER RESULTS");
  }
}

}  // namespace
}  // namespace shoal::testing

int main(int argc, char** argv) try {
  shoal::testing::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  shoal::log_line(shoal::LogLevel::error, error.what());
  return 1;
}
