#include "models/cogwam/planner.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "text/strings.h"

namespace shoal::cogwam {
namespace {

// Whether only white space lies between `place` and a line break before it.
bool starts_line(std::string_view text, size_t place) {
  const size_t line_break = text.rfind('\n', place);
  return line_break != std::string_view::npos && trimmed(text.substr(line_break, place - line_break)).empty();
}

// The text before a line that starts with `label`, in any case, and the text after the label.
std::optional<std::pair<std::string_view, std::string_view>> cut_at(std::string_view text,
                                                                    std::string_view label) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  for (size_t place = 0; place + label.size() <= text.size(); ++place) {
    if (std::ranges::equal(text.substr(place, label.size()), label, {}, lower, lower) &&
        starts_line(text, place)) {
      return std::pair(trimmed(text.substr(0, place)), trimmed(text.substr(place + label.size())));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<MemoryUpdate> parse_update(std::string_view body) {
  const std::string lines = "\n" + std::string(body);
  const auto memory = cut_at(lines, "Memory Add:");
  const auto parts = memory ? cut_at(memory->second, "Current Subtask:") : std::nullopt;
  if (!parts || parts->second.empty() || body.find("</think>") != std::string_view::npos) return std::nullopt;
  return MemoryUpdate{std::string(parts->first), std::string(parts->second)};
}

Planner::Planner(const PlannerSetup& setup, const Moments& actions, ActionInput input, Result result)
    : setup_(setup), actions_(actions), input_(std::move(input)), result_(std::move(result)) {}

std::string Planner::add(const Sample& sample) try {
  if (!sample.is_finite) fail("the policy's numbers are NaN or infinite; the weights may be damaged");
  if (sample.is_sampled) {
    add_token(sample.token);
  } else if (plan_rows_ < setup_.queries.size()) {
    input_.plan.insert(input_.plan.end(), sample.values.begin(), sample.values.end());
    ++plan_rows_;
  } else {
    add_actions(sample.values);
  }
  return {};
} catch (const InputError& error) {
  result_ = {.error = error.what()};
  return {};
}

SequenceCommand Planner::next_command(const Sample& sample) {
  if (revision_.empty()) return command::Extend{sample.token.id};
  if (sample.is_sampled) return command::Rewind{revision_, std::ssize(setup_.queries)};
  if (plan_rows_ < setup_.queries.size()) return command::Wait();
  return command::RunTask{std::move(input_).to_task_inputs()};
}

void Planner::add_token(const TokenLogprob& token) {
  result_.token_ids.push_back(token.id);
  result_.logprobs.push_back(token.logprob);
  if (result_.token_ids.front() == setup_.keep) {
    result_.text = setup_.keep_text;
    revision_ = {setup_.keep};
  } else if (token.id == setup_.turn_end || token.id == setup_.end_of_text ||
             std::ssize(result_.token_ids) > setup_.max_new_tokens) {
    revision_ = conclude_update();
  } else {
    return;
  }
  revision_.insert(revision_.end(), setup_.queries.begin(), setup_.queries.end());
  if (result_.prompt_tokens + std::ssize(revision_) > setup_.max_model_len) {
    fail("the planner's completion does not fit a context of {}; raise --max-model-len",
         setup_.max_model_len);
  }
}

// The policy was trained on its text as the tokenizer cuts it, which need not be as it was generated.
std::vector<int32_t> Planner::conclude_update() {
  const std::string body(trimmed(setup_.tokenizer->decode(result_.token_ids, /*skip_special_tokens=*/true)));
  update_ = parse_update(body);
  if (!update_) {
    fail(
        "the planner's update is not a line `Memory Add:` and a line `Current Subtask:`, each with text, but "
        "{}",
        as_json_string(body));
  }
  result_.text = setup_.update_text + "\n" + body;
  std::vector<int32_t> completion = setup_.tokenizer->encode("\n" + body);
  completion.insert(completion.begin(), setup_.update);
  completion.push_back(setup_.turn_end);
  return completion;
}

void Planner::add_actions(const std::vector<float>& values) {
  ActionChunk& chunk = result_.action.emplace();
  const int64_t joints = std::ssize(actions_.means);
  for (auto row = values.begin(); row != values.end(); row += joints) {
    chunk.actions.push_back(actions_.unnormalize(chunk.normalized_actions.emplace_back(row, row + joints)));
  }
  if (!update_) return;
  chunk.semantic_memory_add = update_->addition;
  chunk.semantic_current_subtask = update_->subtask;
}

}  // namespace shoal::cogwam
