#include <cstdlib>

#include "fuzz/target.h"

namespace shoal::fuzzing {
namespace {

struct ProcessFolder {
  ProcessFolder() { expect(mkdtemp(path.data()) != nullptr, "a scratch folder"); }
  ProcessFolder(const ProcessFolder&) = delete;
  ProcessFolder& operator=(const ProcessFolder&) = delete;
  ~ProcessFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "shoal-fuzz-XXXXXX";
};

}  // namespace

bool accepts(std::string_view input) try {
  try_input(input);
  return true;
} catch (const InputError&) {
  return false;
}

Path scratch_file(std::string_view name, std::string_view contents) {
  static const ProcessFolder folder;
  Path path = Path(folder.path) / name;
  const File file = File::open_for_writing(path);
  file.write(contents);
  file.truncate(std::ssize(contents));
  return path;
}

}  // namespace shoal::fuzzing

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shoal::fuzzing::accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
