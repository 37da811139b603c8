#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::eval {

// The choice that a completion settles on, if it does. The first of these counts: the last stated answer, a
// letter that opens the completion, the only letter named, and the only choice whose text is in it. Without
// choices, which the prompt then lists itself, any letter will do.
std::optional<size_t> choice_in(std::string_view completion, const std::vector<std::string>& choices);

}  // namespace shoal::eval
