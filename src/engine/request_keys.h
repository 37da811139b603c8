#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "shoal/request.h"

// The keys of a request, which generate, eval and serve share, and what is done about any other.
namespace shoal {

using KeyList = std::span<const std::string_view>;

// Each has the spellings of other tools too. Those of how to generate; those of a conversation; all of a
// line.
KeyList option_keys();
KeyList conversation_keys();
KeyList line_keys();
// Those of one message, but for the other spellings of its images.
KeyList message_keys();
// The spellings of one key, Shoal's own among them, in order of precedence.
KeyList spellings_of(std::string_view key);

// Then it needs no prompt.
bool has_messages_or_ids(const Json& line);

// The object with its keys in Shoal's own spelling. Throws if two spellings disagree. Of several spellings of
// the prompt or the images, the later ones keep their names, and are the user's data.
JsonObject respelled(const JsonObject& line);
bool is_other_spelling(std::string_view key);

// The known key that this one is probably a mistake for, or nothing.
std::string_view near_miss_of(std::string_view key, KeyList known);

// Keys that are none of a request's are the user's data, unless they show that the user meant something else.
struct DataCheck {
  // Throws for a near miss of a known key, for a setting of other engines that Shoal lacks, and for images.
  void require_plain_data(const JsonObject& line, const std::string& key, const Json& value) const;

  KeyList known;
  std::span<const std::string> images;  // that the request has
  std::optional<Path> folder;           // where their paths start; without one, no file is looked for
  std::string_view image_advice;        // how to use images under another key
  std::string_view data_advice;         // how to keep a key as data all the same
};

}  // namespace shoal
