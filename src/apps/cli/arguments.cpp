// Reads the command line and files of flags. Only this file includes CLI11's heavy header.

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "apps/cli/command_flags.h"
#include "apps/cli/config_file.h"
#include "apps/cli/spellings.h"
#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "base/version.h"
#include "models/registry.h"

namespace shoal::cli {
namespace {

void apply_setting(const TomlValue& setting, CLI::Option& option) {
  using Kind = TomlValue::Kind;
  const bool is_switch = option.get_type_name().empty();
  if (setting.kind == Kind::list && option.get_expected_max() <= 1) {
    setting.reject("takes one value, not a list");
  }
  for (const TomlValue& value : setting.as_list()) {
    if (value.kind == Kind::list || value.kind == Kind::table) {
      value.reject("holds a list or a table, not a value");
    }
    if (is_switch != (value.kind == Kind::boolean) && option.get_type_name() != takes::truth().placeholder) {
      value.reject(is_switch ? "must be true or false, without quotes" : "needs a value, not true or false");
    }
    option.add_result(value.text);
  }
  if (option.count() > 0) blaming(setting.place, [&] { option.run_callback(); });
}

// Other backslashes stay, since prompts hold LaTeX such as \boxed and \text.
std::string with_line_breaks(std::string_view typed) {
  std::string text;
  for (size_t i = 0; i < typed.size(); ++i) {
    if (typed.substr(i).starts_with(R"(\\n)")) {
      text += typed[i++];
    } else if (typed.substr(i).starts_with(R"(\n)")) {
      text += '\n';
      ++i;
    } else {
      text += typed[i];
    }
  }
  return text;
}

std::string help_of(const Flag& flag) {
  using Kind = OptionType::Kind;
  std::string usual = flag.type.to_text(flag.usual);
  if (flag.type.kind == Kind::toggle) usual = usual == "true" ? "on" : "";
  if (flag.type.kind == Kind::bytes) usual = format_bytes(std::get<int64_t>(flag.usual));
  if (usual.starts_with('[')) usual = usual.substr(1, usual.size() - 2);
  std::string help = flag.help;
  if (flag.type.kind == Kind::texts) help += "; may be repeated";
  if (!usual.empty()) help += fmt::format(" (default: {})", usual);
  if (!flag.spellings.empty()) help += fmt::format(" [also --{}]", with_dashes(flag.spellings.front()));
  return help;
}

class CommandFlags final : public Flags {
 public:
  // It enters its flags in `all`, which must outlive it.
  CommandFlags(CLI::App& command, FlagsByCommand& all) : command_(command), all_(all) {}

  void describe(const std::string& summary, const std::string& example) override {
    command_.description(summary)->footer(example);
  }
  void begin_group(const std::string& name) override { command_.option_defaults()->group(name); }

  void add_flag(Flag flag) override {
    const std::string name = "--" + flag.name;
    const auto store = [flag, name](const std::vector<std::string>& words) {
      OptionValue value = flag.type.parse(name, words);
      flag.type.check(name, value);
      flag.store(std::move(value));
    };
    const auto store_one = [store](const std::string& word) { store({word}); };
    CLI::Option* option = nullptr;
    if (flag.type.kind == OptionType::Kind::texts) {
      // With extra arguments allowed, CLI11 would split a value such as [a,b].
      option = command_.add_option_function<std::vector<std::string>>(name, store, help_of(flag))
                   ->allow_extra_args(false);
    } else if (flag.type.kind == OptionType::Kind::toggle) {
      option = command_.add_flag_function(
          flag.usual != OptionValue(false) ? fmt::format("{},!--no-{}", name, flag.name) : name,
          [store_one](int64_t sign) { store_one(sign > 0 ? "true" : "false"); }, help_of(flag));
    } else {
      option = command_.add_option_function<std::string>(name, store_one, help_of(flag));
    }
    option->type_name(flag.type.placeholder);
    if (flag.type.kind != OptionType::Kind::texts) {
      option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    }
    if (flag.type.placeholder.starts_with('[')) option->expected(0, 1);
    if (flag.type.has_line_breaks) {
      option->transform([this, option](const std::string& text) {
        return is_given(option) ? with_line_breaks(text) : text;
      });
    }
    all_[command_.get_name()].push_back(std::move(flag));
  }

  void require(const std::string& flag) override { needs_.push_back({nullptr, command_.get_option(flag)}); }
  void needs(const std::string& flag, const std::string& other) override {
    needs_.push_back({command_.get_option(flag), command_.get_option(other)});
  }
  void excludes(const std::string& flag, const std::string& other,
                std::function<bool(const std::string&)> is_compatible) override {
    exclusions_.push_back({command_.get_option(flag), command_.get_option(other), std::move(is_compatible)});
  }

  void add_config_flags() {
    command_
        .add_option("--config", config_paths_,
                    "Read flags from this TOML file; later files and the command line override it")
        ->type_name("FILE")
        ->allow_extra_args(false);
    command_.add_flag("--show-settings")->description("Only print the flags that are set, as JSON");
  }

  // Once all words are read, fills in the flags that they neither give nor rule out: from --config, and then
  // from a task's files, of which a later one overrides. Returns the flags that did not come from those.
  std::set<std::string> complete(std::vector<TomlValue> files) {
    const size_t task_file_count = files.size();
    std::ranges::transform(config_paths_, std::back_inserter(files), TomlValue::load);
    const std::string model_type = files.empty() ? "" : find_model_type(named_model(settings_of(files, "")));
    std::set<std::string> given;
    for (const CLI::Option* option : command_.parse_order()) given.insert(option->get_single_name());
    for (const auto& setting : settings_of(std::span(files).subspan(task_file_count), model_type)) {
      given.insert(setting.first);
    }
    apply(settings_of(files, model_type));
    check_flags();
    return given;
  }

 private:
  void check_flags() const {
    for (const auto& [option, needed] : needs_) {
      if (needed->count() > 0) continue;
      if (option == nullptr) throw CLI::RequiredError(needed->get_name());
      if (option->count() > 0) throw CLI::RequiresError(option->get_name(), needed->get_name());
    }
    for (const Exclusion& it : exclusions_) {
      if (it.option->count() > 0 && it.other->count() > 0 && it.holds_for(it.option->results().back())) {
        throw CLI::ExcludesError(it.option->get_name() + " " + it.option->results().back(),
                                 it.other->get_name());
      }
    }
  }

  struct Need {
    const CLI::Option* option;  // null if the command itself needs it
    const CLI::Option* needed;
  };
  struct Exclusion {
    const CLI::Option* option;
    const CLI::Option* other;
    std::function<bool(const std::string&)> is_compatible;

    bool holds_for(const std::string& value) const { return !is_compatible || !is_compatible(value); }
  };

  bool is_given(const CLI::Option* option) const {
    return std::ranges::count(command_.parse_order(), option) > 0;
  }

  // From the command line, or else the files.
  std::string value_of(const CLI::Option* option, const Settings& settings) const {
    if (is_given(option)) return option->results().back();
    const auto setting = settings.find(option->get_single_name());
    return setting == settings.end() ? "" : setting->second.text;
  }

  bool is_ruled_out(const CLI::Option* option, const Settings& settings) const {
    return std::ranges::any_of(exclusions_, [&](const Exclusion& it) {
      return ((it.option == option && is_given(it.other)) || (it.other == option && is_given(it.option))) &&
             it.holds_for(value_of(it.option, settings));
    });
  }

  // A later file's flag also replaces an earlier file's that it excludes.
  Settings settings_of(std::span<const TomlValue> files, const std::string& model_type) const {
    Settings merged;
    for (const TomlValue& file : files) {
      Settings later = settings_in(file, command_.get_name(), model_type, all_);
      for (const Exclusion& it : exclusions_) {
        if (it.is_compatible) continue;
        if (later.contains(it.option->get_single_name())) merged.erase(it.other->get_single_name());
        if (later.contains(it.other->get_single_name())) merged.erase(it.option->get_single_name());
      }
      later.merge(merged);
      merged = std::move(later);
    }
    return merged;
  }

  EngineOptions named_model(const Settings& settings) const {
    if (command_.get_option_no_throw("--model") == nullptr) return {};
    EngineOptions named = {.model = value_of(command_.get_option("--model"), settings)};
    if (std::string revision = value_of(command_.get_option("--revision"), settings); !revision.empty()) {
      named.revision = std::move(revision);
    }
    return named;
  }

  void apply(const Settings& settings) {
    for (const auto& [flag, setting] : settings) {
      CLI::Option* option = command_.get_option("--" + flag);
      const auto is_unmet = [&](const Need& it) {
        return it.option == option && is_ruled_out(it.needed, settings);
      };
      if (is_given(option) || is_ruled_out(option, settings) || std::ranges::any_of(needs_, is_unmet)) {
        continue;
      }
      apply_setting(setting, *option);
    }
  }

  CLI::App& command_;
  FlagsByCommand& all_;
  std::vector<std::string> config_paths_;
  std::vector<Need> needs_;
  std::vector<Exclusion> exclusions_;
};

// One reading of the command line.
struct Reading {
  std::vector<TomlValue> task_files;  // that lie below it
  FlagsByCommand flags;
  Invocation result;
  std::optional<std::string> settings;  // if --show-settings asks for them
};

template <typename Chosen>
void add_command(CLI::App& app, const std::string& name, Reading& reading) {
  CLI::App& command = *app.add_subcommand(name);
  const auto chosen = std::make_shared<Chosen>();
  const auto flags = std::make_shared<CommandFlags>(command, reading.flags);
  declare(*flags, *chosen);
  declare(*flags, reading.result.job);
  flags->add_config_flags();
  command.callback([chosen, flags, &reading] {
    [[maybe_unused]] const std::set<std::string> given = flags->complete(reading.task_files);
    if constexpr (std::is_same_v<Chosen, Evaluate>) chosen->given = given;
    reading.result.command = *chosen;
  });
}

// Respelled, and last first as CLI11 takes them.
std::vector<std::string> words_to_parse(std::vector<std::string> words, const FlagsByCommand& all) {
  if (const auto command = all.find(words.empty() ? "" : words.front()); command != all.end()) {
    std::vector<Flag> flags = command->second;
    flags.insert(flags.end(), {{"config", takes::texts("FILE")}, {"show-settings", takes::toggle()}});
    try {
      words = respell(std::span(words).subspan(1), flags);
    } catch (const InputError& error) {
      fail("{}{} `shoal {} --help`", error.what(),
           std::string_view(error.what()).ends_with('?') ? " See" : "; see", command->first);
    }
    words.insert(words.begin(), command->first);
  }
  std::ranges::reverse(words);
  return words;
}

std::string settings_of(const CLI::App& command) {
  std::vector<std::string> entries;
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() == 0) continue;
    std::vector<std::string> values(option->results().size());
    std::ranges::transform(option->results(), values.begin(), as_json_string);
    entries.push_back(fmt::format("\"{}\": [{}]", option->get_single_name(), fmt::join(values, ", ")));
  }
  return fmt::format("{{{}}}\n", fmt::join(entries, ", "));
}

Reading read_words(const std::vector<std::string>& words, std::vector<TomlValue> task_files) {
  CLI::App app("Runs a Hugging Face checkpoint, as downloaded, split over any number of MPI ranks.", "shoal");
  app.footer(
      "Example:\n  mpirun -np 2 shoal generate --model MODEL --prompt \"Hello\"\n"
      "`shoal COMMAND --help` lists a command's flags.");
  app.get_formatter()->column_width(38);
  app.set_version_flag("--version", fmt::format("shoal {}", version()));
  app.require_subcommand(0, 1);
  Reading reading = {std::move(task_files)};
  add_command<Generate>(app, "generate", reading);
  add_command<Chat>(app, "chat", reading);
  add_command<Act>(app, "act", reading);
  add_command<Evaluate>(app, "eval", reading);
  add_command<Fetch>(app, "fetch", reading);
  add_command<Compare>(app, "compare", reading);
  add_command<Serve>(app, "serve", reading);
  add_command<Bench>(app, "bench", reading);
  add_command<ShowPlan>(app, "plan", reading);
  add_command<Inspect>(app, "inspect", reading);
  add_command<Doctor>(app, "doctor", reading);
  add_command<Convert>(app, "convert", reading);
  add_command<Synth>(app, "synth", reading);
  try {
    app.parse(words_to_parse(words, reading.flags));
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text, text);
    return {.result = {ShowText{text.str()}}};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail("{}; see `shoal {}--help`", error.what(), chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (app.get_subcommands().empty()) {
    fail(
        "give a command: generate, chat, act, eval, fetch, compare, serve, bench, plan, inspect, doctor, "
        "convert "
        "or synth; see `shoal --help`");
  }
  const CLI::App& command = *app.get_subcommands().front();
  if (command.count("--show-settings") > 0) reading.settings = settings_of(command);
  return reading;
}

// The words are read again for each task, over its own files.
void read_tasks(const std::vector<std::string>& words, Evaluate& evaluate,
                std::optional<std::string>& settings) {
  if (!evaluate.names_tasks()) {
    if (evaluate.task.data.empty()) {
      fail("--data is required, or else --task or --suite; see `shoal eval --help`");
    }
    evaluate.spec.tasks.emplace_back();
    evaluate.tasks = {evaluate};
    return;
  }
  evaluate.spec = SuiteSpec::load(evaluate.suite, evaluate.task_names);
  for (TaskSpec& task : evaluate.spec.tasks) {
    const Reading reading = read_words(words, task.flag_files);
    evaluate.tasks.push_back(std::get<Evaluate>(reading.result.command));
    read_published_scores(task, evaluate.tasks.back().task.metric.value_or(eval::Metric::none));
    if (task.is_chosen && std::ranges::count(evaluate.spec.tasks, true, &TaskSpec::is_chosen) == 1) {
      settings = reading.settings;
    }
  }
}

}  // namespace

Invocation parse_arguments(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  Reading reading = read_words(words, {});
  if (auto* evaluate = std::get_if<Evaluate>(&reading.result.command)) {
    read_tasks(words, *evaluate, reading.settings);
  }
  if (reading.settings) reading.result.command = ShowText{*reading.settings};
  return reading.result;
}

}  // namespace shoal::cli
