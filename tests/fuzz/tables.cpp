// The input is a data file: a table or JSON, in any encoding. It is read as `eval` and as `generate` do.

#include <nlohmann/json.hpp>

#include "apps/records/json_records.h"
#include "apps/records/python_literal.h"
#include "apps/records/record_file.h"
#include "fuzz/target.h"

namespace shoal::fuzzing {
namespace {

void read_as_requests(const Path& path) try {
  const File text = open_as_utf8(path);
  for (JsonRecords records(File::open(path)); !records.is_at_end();) {
    if (const std::optional<JsonRecords::Record> record = records.next(std::chrono::seconds(1))) {
      expect(!record->text.empty() && text.text_at(record->offset, std::ssize(record->text)) == record->text,
             "a record at its offset");
    }
  }
} catch (const InputError&) {
  return;
}

}  // namespace

void try_input(std::string_view input) {
  const Path path = scratch_file(input.size() % 2 == 0 ? "data.csv" : "data.tsv", input);
  read_as_requests(path);
  const RecordFile records(path, {"id", "question"});
  for (int64_t index = 0; index < records.size(); ++index) {
    const JsonObject record = records.read(index);
    for (const Json& cell : record.json()) {
      // This throws for invalid UTF-8.
      if (cell.is_string()) expect(!parse_python_list(cell.get<std::string>()).dump().empty(), "JSON");
    }
  }
}

}  // namespace shoal::fuzzing
