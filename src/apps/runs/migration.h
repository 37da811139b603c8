#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/runs/image_files.h"
#include "apps/runs/journal.h"
#include "base/json.h"
#include "shoal/request.h"

namespace shoal {

// An item as today's Shoal reads it.
struct ItemToMigrate {
  const Request& request;
  const std::vector<std::string>& keys;  // of its settings, as they are spelled
  ImageFiles::Sources images;
  std::string_view place;
};

// Brings a record of version 1 up to date, whose result is `line`. It is absent if the item must run again,
// because that version cut its output at a limit that nobody had set, or ignored some of its request. Throws
// if its images have changed.
std::optional<Journal::Record> migrate_record(Journal::Record record, const JsonObject& line,
                                              const ItemToMigrate& item, const Journal& journal,
                                              const ImageFiles& images);

}  // namespace shoal
