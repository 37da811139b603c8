#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/option.h"

namespace shoal::cli {

// An option as the command line sees it.
struct Flag {
  std::string name;  // without its dashes
  OptionType type;
  std::string help;
  OptionTraits traits = 0;
  std::vector<std::string_view> spellings;
  OptionValue usual;
  std::function<void(OptionValue)> store;
};

// Where a command declares its flags. It spares its users CLI11's heavy header.
class Flags {
 public:
  virtual ~Flags() = default;

  virtual void describe(const std::string& summary, const std::string& example) = 0;
  // A heading in the help, for the flags that follow.
  virtual void begin_group(const std::string& name) = 0;
  virtual void add_flag(Flag flag) = 0;

  virtual void require(const std::string& flag) = 0;
  virtual void needs(const std::string& flag, const std::string& other) = 0;
  // Unless `flag`'s value is one that `is_compatible`.
  virtual void excludes(const std::string& flag, const std::string& other,
                        std::function<bool(const std::string&)> is_compatible) = 0;

  // All options of the table but those with one of the traits `left_out`. The target must outlive this.
  template <typename Target>
  void add(Target& target, const OptionTable<Target>& table, OptionTraits left_out = 0) {
    for (const Option<Target>& option : table) {
      if (option.has(kNoFlag | left_out)) continue;
      add_flag({with_dashes(option.name), option.type, std::string(option.help), option.traits,
                option.spellings, option.field.get(target),
                [&target, set = option.field.set](OptionValue value) { set(target, std::move(value)); }});
    }
  }

  // Only the options with these names, or with one of the traits `wanted`.
  template <typename Target>
  void add_some(Target& target, OptionTable<Target> table, const std::vector<std::string_view>& names,
                OptionTraits wanted = 0) {
    std::erase_if(table, [&](const Option<Target>& it) {
      return !it.has(wanted) && std::ranges::count(names, it.name) == 0;
    });
    add(target, table);
  }
};

}  // namespace shoal::cli
