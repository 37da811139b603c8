#include "apps/bench/result_files.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cmath>

#include "apps/eval/results/hdf5_file.h"
#include "base/error.h"
#include "text/strings.h"

namespace shoal::timing {
namespace {

enum class FileFormat : uint8_t { json, csv, hdf5 };

FileFormat format_of(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".json") return FileFormat::json;
  if (extension == ".csv") return FileFormat::csv;
  if (extension == ".h5" || extension == ".hdf5") return FileFormat::hdf5;
  fail("{}: --output must end in .json, .csv or .h5", path.string());
}

// An object's numbers, with those of inner objects as outer_inner. A switch is 0 or 1, and a null NaN.
using Figures = std::vector<std::pair<std::string, double>>;

void add_figures(const OrderedJson& object, const std::string& prefix, Figures& figures) {
  for (const auto& entry : object.items()) {
    const OrderedJson& value = entry.value();
    const std::string name = prefix + entry.key();
    if (value.is_object()) add_figures(value, name + "_", figures);
    if (value.is_number()) figures.emplace_back(name, value.get<double>());
    if (value.is_boolean()) figures.emplace_back(name, value.get<bool>() ? 1 : 0);
    if (value.is_null()) figures.emplace_back(name, NAN);
  }
}

// A row for each object, which starts with `shared`.
void add_rows(const OrderedJson& objects, const Figures& shared, std::vector<Figures>& rows) {
  for (const OrderedJson& object : objects) add_figures(object, "", rows.emplace_back(shared));
}

// It has numbers only, so a spreadsheet finds nothing in it to run.
std::string as_csv(const OrderedJson& results) {
  Figures of_run;
  add_figures(results, "", of_run);
  for (const char* key : {"peak_resident_bytes", "gpu_bytes"}) {
    double most = 0;
    for (const OrderedJson& rank : results["ranks"]) most = std::max<double>(most, rank[key]);
    of_run.emplace_back(fmt::format("max_{}", key), most);
  }
  std::vector<Figures> rows;
  add_rows(results["cases"], of_run, rows);
  std::string text;
  for (const auto& [name, value] : rows.front()) text += name + ",";
  text.back() = '\n';
  for (const Figures& row : rows) {
    for (const auto& [name, value] : row) text += std::isnan(value) ? "," : fmt::format("{},", value);
    text.back() = '\n';
  }
  return text;
}

void write_hdf5(const OrderedJson& results, const Path& path) {
  eval::Hdf5File file(path);
  for (const auto& entry : results.items()) {
    const OrderedJson& value = entry.value();
    if (value.is_string()) file.set_attribute(entry.key(), value.get<std::string>());
    if (value.is_number_integer()) file.set_attribute(entry.key(), value.get<int64_t>());
    if (value.is_boolean()) file.set_attribute(entry.key(), value.get<bool>() ? 1 : 0);
  }
  std::map<std::string, std::vector<Figures>> tables;
  add_rows(results["ranks"], {}, tables["ranks"]);
  add_rows(results["cases"], {}, tables["cases"]);
  for (size_t index = 0; index < results["cases"].size(); ++index) {
    add_rows(results["cases"][index]["rounds"], {{"case", static_cast<double>(index)}}, tables["rounds"]);
  }
  for (const auto& [group, rows] : tables) {
    for (size_t column = 0; column < rows.front().size(); ++column) {
      const std::string name = group + "/" + rows.front()[column].first;
      file.add_numbers<double>(name, std::ssize(rows));
      for (const Figures& row : rows) file.append_one(name, row[column].second);
    }
  }
  file.close();
}

}  // namespace

void check_results_path(const Path& path) {
  format_of(path);
  if (std::error_code absent; std::filesystem::is_directory(path, absent)) {
    fail("{}: is a folder", path.string());
  }
  const Path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access(folder.c_str(), W_OK) != 0) fail("{}: cannot write: {}", path.string(), system_error_text());
}

void write_results(const OrderedJson& results, const Path& path) {
  switch (format_of(path)) {
    case FileFormat::json:
      replace_file(path, to_text(results, 2) + "\n");
      break;
    case FileFormat::csv:
      replace_file(path, as_csv(results));
      break;
    case FileFormat::hdf5:
      replace_file(path, [&](const Path& partial) { write_hdf5(results, partial); });
  }
}

}  // namespace shoal::timing
