#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "shoal/request.h"

// Results as the JSON of a line.
namespace shoal {

// What a result line repeats of its request. It is kept as JSON text, since an ordered object of the user's
// would take time quadratic in its keys.
struct Label {
  // A key that results have themselves gets "input_" in front.
  void add_data(const JsonObject& line, const std::string& key);

  std::string id;
  std::string data;  // members of an object, each after a comma
};

// Those of the first sample. Several samples are also listed, under `choices`.
OrderedJson result_fields(std::span<const Result> samples, bool with_logprobs);
// One line, without its line break.
std::string write_result(const Label& label, const OrderedJson& fields);

std::string_view name_of(FinishReason reason);
OrderedJson to_openai_form(const ToolCall& call);
// The double that prints as the float does, rather than with nine more digits.
double shortest(float value);
// `points` and `point_images`, if it has them.
void add_points(const Result& result, OrderedJson& object);

}  // namespace shoal
