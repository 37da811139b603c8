#pragma once

#include <optional>
#include <string>
#include <string_view>

// Tables as PaddleOCR-VL writes them: a tag for each place of a grid, row by row. <fcel> starts a cell with
// text and <ecel> an empty one; <lcel>, <ucel> and <xcel> continue the cell to the left, above or both; <nl>
// ends a row.

namespace shoal::paddleocr_vl {

// Both are absent for a text without cells.
std::optional<std::string> otsl_to_html(std::string_view text);
// The first row is the header. Markdown cannot join cells, so their other places stay empty.
std::optional<std::string> otsl_to_markdown(std::string_view text);

}  // namespace shoal::paddleocr_vl
