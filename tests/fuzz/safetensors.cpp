// The input is a safetensors file.

#include "weights/safetensors.h"

#include "fuzz/target.h"

namespace shoal::fuzzing {

void try_input(std::string_view input) {
  const SafetensorsFile contents(scratch_file("model.safetensors", input));
  for (const auto& [name, header] : contents.tensors()) {
    expect(header.bytes.begin >= contents.data_start() && header.bytes.end <= std::ssize(input),
           "a tensor within its file");
    const StoredTensor tensor = {name, &contents.file(), header};
    expect(tensor.read_bytes() == input.substr(header.bytes.begin, header.bytes.size()), "the stored bytes");
    if (header.float_dtype()) tensor.read_floats();
  }
}

}  // namespace shoal::fuzzing
