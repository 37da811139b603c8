#include "support/files.h"

#include <cstdlib>

namespace shoal::testing {

Path test_data(std::string_view relative) { return Path(SHOAL_TEST_DATA) / relative; }

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "shoal-test-XXXXXX";
  expect(mkdtemp(name.data()) != nullptr, "a writable temporary folder");
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path ScratchFolder::write(std::string_view name, std::string_view contents) const {
  Path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  write_file(file, contents);
  return file;
}

}  // namespace shoal::testing
