// The input is a journal. A line that starts with + gets a right checksum, which no fuzzer would find.

#include "apps/runs/journal.h"

#include <sstream>

#include "base/digest.h"
#include "base/log.h"
#include "fuzz/target.h"

namespace shoal::fuzzing {
namespace {

std::string with_checksums(std::string_view input) {
  std::istringstream lines{std::string(input)};
  std::string text;
  for (std::string line; std::getline(lines, line); text += lines.eof() ? "" : "\n") {
    if (line.starts_with('+')) {
      line = fmt::format(R"({{"sum":"{}",{})", digest_of(line.substr(1)), line.substr(1));
    }
    text += line;
  }
  return text;
}

}  // namespace

void try_input(std::string_view input) {
  log_last_line("");  // no warnings of damaged lines
  const Path path = scratch_file("journal.jsonl", with_checksums(input));
  static Lease lease(path.parent_path() / "lease", "the run");
  const Origin origin = {{{"the model", "1"}}, {{"seed", "2"}}};
  constexpr int64_t kItems = 16;
  {
    Journal journal(path, "the run", origin, lease);
    for (int64_t item = 0; item < kItems; ++item) {
      if (journal.has(item)) expect(journal.read(item).data.starts_with('{'), "an object");
    }
    journal.append(kItems, {.data = R"({"new":1})"});
  }
  const Journal reopened(path, "the run", origin, lease);
  expect(reopened.read(kItems).data == R"({"new":1})", "that what was appended survives");
}

}  // namespace shoal::fuzzing
