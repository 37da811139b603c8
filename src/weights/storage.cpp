#include "weights/storage.h"

#include <fmt/format.h>

#include "base/error.h"
#include "weights/quantize.h"

namespace shoal {

std::string_view name_of(CodeType codes) {
  if (codes == CodeType::e4m3) return "fp8";
  if (codes == CodeType::int8) return "int8";
  return codes == CodeType::int4 ? "int4" : "codebook4";
}

BlockScales Quantization::form() const {
  return {.codebook = has_codebook() ? codebook_of(type) : kInt4Levels,
          .span = span(),
          .codes = codes,
          .scale_dtype = scale_dtype};
}

std::string_view Quantization::code_name() const {
  if (is_mxfp4) return "mxfp4";
  return has_codebook() ? name_of(type) : name_of(codes);
}

std::string Quantization::describe() const {
  if (has_codebook()) {
    return fmt::format("{}{}, blocks of {}", code_name(), nested && !is_mxfp4 ? ", nested" : "", block_size);
  }
  std::string sharing = fmt::format("groups of {}", block_size);
  if (block_size == kWholeRow) {
    sharing = block_rows == kWholeRow ? "a scale per tensor" : "a scale per channel";
  } else if (block_rows > 1) {
    sharing = fmt::format("blocks of {} x {}", block_rows, block_size);
  }
  return fmt::format("{}, {}{}{}", name_of(codes), sharing, has_zero_points ? ", zero points" : "",
                     is_reordered ? ", activation order" : "");
}

const Quantization& Storage::quantized() const {
  if (!quantization) throw_broken_invariant("a quantized tensor", std::source_location::current());
  return *quantization;
}

}  // namespace shoal
