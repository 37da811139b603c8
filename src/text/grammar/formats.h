#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

// The parts of a grammar, as formats of XGrammar's structural tags.
namespace shoal::formats {

OrderedJson literal(std::string_view text);
OrderedJson regex(std::string_view pattern);
// In GBNF or in Lark's syntax.
OrderedJson grammar(const std::string& rules);
// `style` is XGrammar's name for how an object is written. Throws an InputError as `narrowed` does.
OrderedJson json(const OrderedJson& schema, std::string_view style = "json");
OrderedJson text_without(const std::vector<std::string>& marks);

OrderedJson sequence(const std::vector<OrderedJson>& parts);
OrderedJson one_of(const std::vector<OrderedJson>& parts);
OrderedJson optional(const OrderedJson& part);
OrderedJson any_number_of(const OrderedJson& part);

}  // namespace shoal::formats
