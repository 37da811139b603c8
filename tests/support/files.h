#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/file.h"

namespace shoal::testing {

// A path under tests/data.
Path test_data(std::string_view relative);

// A fresh folder, removed with its contents at the end of the scope.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }
  // Writes a file, with any folders above it, and returns its path.
  Path write(std::string_view name, std::string_view contents) const;

 private:
  Path path_;
};

// For EXPECT_THAT(callable, is_rejected_with("part of the message")).
inline auto is_rejected_with(const std::string& part) {
  return ::testing::ThrowsMessage<InputError>(::testing::HasSubstr(part));
}

}  // namespace shoal::testing
