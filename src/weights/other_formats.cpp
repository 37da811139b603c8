#include "weights/other_formats.h"

#include <array>
#include <set>

#include "base/error.h"

namespace shoal {
namespace {

[[noreturn]] void fail_as_gguf(std::string_view file) {
  fail("{}: GGUF is not supported; use the model's original safetensors, with --quantize nf4 for 4 bits",
       file);
}

[[noreturn]] void fail_as_pickle(std::string_view file) {
  fail(
      "{}: pickle weights are not supported, as loading them can run code; download the model's safetensors, "
      "or write them with transformers' save_pretrained",
      file);
}

// Not every .bin or .pt is weights: a training run leaves its arguments and its optimizer's state.
bool is_named_like_pickled_weights(const Path& file) {
  const std::set<Path> extensions = {".bin", ".ckpt", ".pdparams", ".pkl", ".pt", ".pth"};
  const std::string name = file.filename();
  return extensions.contains(file.extension()) && !name.starts_with("training_args") &&
         !name.starts_with("optimizer") && !name.starts_with("scheduler") && !name.starts_with("rng_state");
}

}  // namespace

void refuse_other_format(const File& file) {
  const std::string start = file.text_at(0, 64);
  refuse_lfs_pointer(start, file.name());
  if (start.starts_with("GGUF")) fail_as_gguf(file.name());
  // torch.save writes a zip archive, and once wrote a bare pickle of protocol 2.
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\x02\x8A\x0A")) fail_as_pickle(file.name());
}

void refuse_other_weight_files(const Path& folder) {
  std::error_code absent;
  const std::set<Path> files(std::filesystem::directory_iterator(folder, absent), {});
  for (const Path& file : files) {
    if (file.extension() == ".gguf") fail_as_gguf(file.string());
    if (is_named_like_pickled_weights(file)) fail_as_pickle(file.string());
  }
}

}  // namespace shoal
