#include "apps/eval/data/preamble.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "apps/eval/data/python_random.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/units.h"
#include "image/image.h"
#include "models/interface/prompt_format.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal::eval {
namespace {

constexpr std::string_view kParagraphBreak = "\n\n";

Task task_of_examples(Task task) {
  task.data = task.fewshot_data.value_or("");
  task.limit.reset();
  task.group_by.clear();
  task.id_column.reset();
  task.num_samples = 1;
  task.is_of_examples = true;
  return task;
}

// Equal for items that ask the same.
uint64_t question_digest(const Item& item) {
  std::string text = item.request.prompt.value_or("");
  for (const Message& message : item.request.messages) text += '\0' + text_of(message);
  for (const std::string& image : item.request.images) {
    text += '\0' + (is_url(image) ? image : std::filesystem::absolute(image).lexically_normal().string());
  }
  for (const std::string& choice : item.choices) text += '\0' + choice;
  return short_digest_of(text);
}

void add_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty() && !is_white_space(last_character(as_valid_utf8(text)).code_point)) {
    text += kParagraphBreak;
  }
  text += more;
}

void require_text(const Item& item, bool is_raw) {
  if (item.request.prompt || (!is_raw && !item.request.messages.empty())) return;
  fail("{}: needs a prompt{} for --system, --description and --num-fewshot", item.place,
       is_raw ? "" : " or messages");
}

Request as_text(const Item& item, std::string opening, const std::vector<Item>& examples,
                const std::optional<std::string>& delimiter) {
  Request request = item.request;
  request.images.clear();
  std::string body;
  for (const Item& example : examples) {
    require_text(example, /*is_raw=*/true);
    (body += joined(example.request.prompt.value_or(""), delimiter, example.worked_answer)) +=
        kParagraphBreak;
    std::ranges::copy(example.request.images, std::back_inserter(request.images));
  }
  std::ranges::copy(item.request.images, std::back_inserter(request.images));
  add_paragraph(opening, item.description);
  add_paragraph(opening, body + request.prompt.value_or(""));
  request.prompt = std::move(opening);
  return request;
}

Request as_chat(const Item& item, std::string system, const std::vector<Item>& examples) {
  Request request = item.request;
  request.prompt.reset();
  request.messages.clear();
  request.images.clear();
  const auto add_turns = [&](const Item& asked) {
    std::vector<Message> turns = conversation_of(asked.request);
    if (turns.front().role == "system") turns.erase(turns.begin());
    std::ranges::move(turns, std::back_inserter(request.messages));
    std::ranges::copy(asked.request.images, std::back_inserter(request.images));
  };
  const std::vector<Message>& own = item.request.messages;
  if (!own.empty() && own.front().role == "system") system = text_of(own.front());
  add_paragraph(system, item.description);
  if (!system.empty()) request.messages.push_back({"system", {{system}}});
  for (const Item& example : examples) {
    require_text(example, /*is_raw=*/false);
    add_turns(example);
    request.messages.push_back({"assistant", {{example.worked_answer}}});
  }
  add_turns(item);
  return request;
}

}  // namespace

Preamble::Preamble(const Task& task, const GenerationOptions& defaults, const Dataset& dataset,
                   bool has_chat_format)
    : system_(task.system.value_or("")),
      delimiter_(task.target_delimiter),
      has_chat_format_(has_chat_format),
      count_(task.num_fewshot) {
  if (count_ > 0) {
    if (!task.fewshot_data) {
      fail("--num-fewshot {} needs --fewshot-data, a file of examples; it may be the data itself", count_);
    }
    examples_ = std::make_unique<const Dataset>(task_of_examples(task), defaults);
    choose_examples(task, dataset);
  }
  // What is wrong for one item is usually wrong for all.
  request_of(dataset.item(0), 0);
}

// An item is never its own example. Another takes its place, if there is one.
void Preamble::choose_examples(const Task& task, const Dataset& dataset) {
  std::map<std::string, std::vector<int32_t>> pools;  // by --fewshot-by
  std::vector<uint64_t> questions;
  for (int32_t index = 0; index < examples_->size(); ++index) {
    const Item example = examples_->item(index);
    if (!example.has_answer()) fail("{}: is an example, and has no answer", example.place);
    pools[example.fewshot_key].push_back(index);
    questions.push_back(question_digest(example));
  }
  PythonRandom random(static_cast<uint32_t>(task.fewshot_seed));
  chosen_.reserve(dataset.size() * count_);
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const Item item = dataset.item(index);
    const std::vector<int32_t>& pool = pools[item.fewshot_key];
    if (std::ssize(pool) < count_) {
      const std::string kind =
          task.fewshot_by ? fmt::format(" whose {} is {}", *task.fewshot_by, as_json_string(item.fewshot_key))
                          : "";
      fail("{}: has {}{}, but --num-fewshot is {}", task.fewshot_data.value_or(""),
           counted(std::ssize(pool), "example"), kind, count_);
    }
    std::vector<int32_t> picks(count_);
    std::iota(picks.begin(), picks.end(), 0);
    if (task.fewshot_sampler != FewshotSampler::first_n) {
      const int64_t draws = count_ + (task.fewshot_sampler == FewshotSampler::random_with_spare ? 1 : 0);
      picks = random.sample(static_cast<int32_t>(pool.size()),
                            static_cast<int32_t>(std::min(draws, std::ssize(pool))));
    }
    const auto is_itself = [&, own = question_digest(item)](int32_t pick) {
      return questions[pool[pick]] == own;
    };
    std::erase_if(picks, is_itself);
    for (int32_t spare = 0; std::ssize(picks) < count_ && spare < std::ssize(pool); ++spare) {
      if (!is_itself(spare) && std::ranges::count(picks, spare) == 0) picks.push_back(spare);
    }
    for (const int32_t pick : picks) chosen_.push_back(pool[pick]);
    chosen_.resize((index + 1) * count_, -1);
  }
}

std::optional<std::string> Preamble::digest() const {
  return examples_ != nullptr ? std::optional(examples_->digest()) : std::nullopt;
}

std::vector<Item> Preamble::examples_of(int64_t index) const {
  std::vector<Item> examples;
  for (const int32_t chosen : std::span(chosen_).subspan(index * count_, count_)) {
    if (chosen >= 0) examples.push_back(examples_->item(chosen));
  }
  return examples;
}

Request Preamble::request_of(const Item& item, int64_t index) const {
  if (count_ == 0 && system_.empty() && item.description.empty()) return item.request;
  const bool is_raw = item.request.options.raw || !has_chat_format_;
  require_text(item, is_raw);
  return is_raw ? as_text(item, system_, examples_of(index), delimiter_)
                : as_chat(item, system_, examples_of(index));
}

}  // namespace shoal::eval
