#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/option_type.h"

namespace shoal {

// Without any trait, an option is a flag and a key everywhere, ranks must agree on it, and a run cannot
// resume with another value. A forgotten trait thus refuses a run, and never mixes two runs' results.
using OptionTraits = uint32_t;
inline constexpr OptionTraits kKeepsResults = 1 << 0;  // a run may resume with another value
inline constexpr OptionTraits kPerRank = 1 << 1;       // ranks may differ in it
inline constexpr OptionTraits kNoFlag = 1 << 2;        // it is only a key of requests
inline constexpr OptionTraits kNamesModel = 1 << 3;    // `inspect`, `doctor` and `synth` take it too
inline constexpr OptionTraits kNotPlanned = 1 << 4;    // `plan` and `convert` do not take it
inline constexpr OptionTraits kShapesLine = 1
                                            << 5;  // of the results, so `serve` and `bench` have no such flag
inline constexpr OptionTraits kNotServed = 1 << 6;       // the server refuses the key
inline constexpr OptionTraits kChatOnly = 1 << 7;        // the server takes the key only beside messages
inline constexpr OptionTraits kProcessorKwarg = 1 << 8;  // --mm-processor-kwargs may set it
inline constexpr OptionTraits kTakesBareWords = 1 << 9;  // a command's words without a flag are its values

// Where a struct keeps an option's value.
template <typename Target>
struct OptionField {
  template <typename T, typename Owner>
  OptionField(T Owner::* member)  // NOLINT(google-explicit-constructor): tables name members directly
      : get([member](const Target& target) { return to_option_value(target.*member); }),
        set([member](Target& target, OptionValue value) {
          target.*member = from_option_value<T>(std::move(value));
        }) {}

  template <typename T, typename Owner>
  OptionField(std::optional<T> Owner::* member)  // NOLINT(google-explicit-constructor): likewise
      : get([member](const Target& target) {
          const std::optional<T>& value = target.*member;
          return value ? to_option_value(*value) : OptionValue();
        }),
        set([member](Target& target, OptionValue value) {
          target.*member = from_option_value<T>(std::move(value));
        }) {}

  OptionField(std::function<OptionValue(const Target&)> getter,
              std::function<void(Target&, OptionValue)> setter)
      : get(std::move(getter)), set(std::move(setter)) {}

  std::function<OptionValue(const Target&)> get;
  std::function<void(Target&, OptionValue)> set;
};

// "max-tokens" for "max_tokens".
inline std::string with_dashes(std::string_view name) {
  std::string dashed(name);
  std::ranges::replace(dashed, '_', '-');
  return dashed;
}

// The one declaration of a flag or a request's key. The command line, --config files, request lines, the
// server, the ranks' agreement and the journal are all derived from it.
template <typename Target>
struct Option {
  bool has(OptionTraits any) const { return (traits & any) != 0; }
  std::string text_in(const Target& target) const { return type.to_text(field.get(target)); }

  template <typename T>
  std::optional<T> value_in(const Target& target) const {
    OptionValue value = field.get(target);
    return value == OptionValue() ? std::nullopt : std::optional(from_option_value<T>(std::move(value)));
  }

  std::string_view name;  // as a key; the flag has dashes
  OptionField<Target> field;
  OptionType type;
  std::string_view help;  // a sentence that stands alone
  OptionTraits traits = 0;
  std::vector<std::string_view> spellings;  // of other tools; one of under three letters is a short flag
};

template <typename Target>
using OptionTable = std::vector<Option<Target>>;

// An option that has no member of its own, and lives as text in the struct's `family_options`.
template <typename Target>
Option<Target> family_option(std::string_view name, const OptionType& type, std::string_view help,
                             OptionTraits traits = 0) {
  const std::string key(name);
  const auto get = [key, type](const Target& target) {
    const auto found = target.family_options.find(key);
    return found == target.family_options.end() ? OptionValue() : type.parse(key, {found->second});
  };
  const auto set = [key, type](Target& target, const OptionValue& value) {
    target.family_options[key] = type.to_text(value);
  };
  return {name, {get, set}, type, help, traits};
}

// Throws a BadKey for a value beyond its limits.
template <typename Target>
void check_limits(const OptionTable<Target>& table, const Target& target) {
  for (const Option<Target>& option : table) option.type.check(option.name, option.field.get(target));
}

// Sets the options that `object` has keys for. The limits are left to `check_limits`.
template <typename Target>
void read_keys(const OptionTable<Target>& table, const JsonObject& object, Target& target) {
  for (const Option<Target>& option : table) {
    if (object.has(option.name)) option.field.set(target, option.type.read(object, option.name));
  }
}

// For a journal, by flag without its dashes. Defaults are left out, so that a later release can add options.
template <typename Target>
std::map<std::string, std::string> settings_that_change_results(const OptionTable<Target>& table,
                                                                const Target& target) {
  const Target defaults;
  std::map<std::string, std::string> settings;
  for (const Option<Target>& option : table) {
    if (option.has(kKeepsResults) || option.field.get(target) == option.field.get(defaults)) continue;
    settings[with_dashes(option.name)] = option.text_in(target);
  }
  return settings;
}

// By flag.
template <typename Target>
std::map<std::string, std::string> settings_that_ranks_share(const OptionTable<Target>& table,
                                                             const Target& target) {
  std::map<std::string, std::string> settings;
  for (const Option<Target>& option : table) {
    if (!option.has(kPerRank)) settings["--" + with_dashes(option.name)] = option.text_in(target);
  }
  return settings;
}

}  // namespace shoal
