#include "apps/eval/results/files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "apps/eval/results/finished_item.h"
#include "apps/eval/results/hdf5_file.h"
#include "base/version.h"

namespace shoal::eval {
namespace {

using ItemText = std::function<std::string(const FinishedItem&)>;

// Each file takes its own pass, so that no item stays in memory.
class ResultWriter {
 public:
  ResultWriter(const Summary& summary, const Journal& journal) : summary_(summary), journal_(journal) {}

  void write_list(const Path& path, const ItemText& text_of, std::string text, std::string_view between,
                  std::string_view end) const {
    constexpr size_t kBlockBytes = size_t{1} << 20;
    File file = File::open_for_writing(path);
    file.truncate();
    for (int64_t index = 0; index < count(); ++index) {
      (text += text_of(item(index))) += index + 1 < count() ? between : end;
      if (text.size() > kBlockBytes) file.write(std::exchange(text, ""));
    }
    file.write(text);
    file.sync();
    file.close();
  }

  void write_hdf5(const Path& path) const {
    struct TextColumn {
      std::string name;
      ItemText text_of;
      Hdf5File::TextSizes sizes;
    };
    std::array texts = {TextColumn{"ids", &FinishedItem::plain_id}, TextColumn{"texts", &FinishedItem::text},
                        TextColumn{"errors", &FinishedItem::error},
                        TextColumn{"finish_reasons", &FinishedItem::finish_reason}};
    for (int64_t index = 0; index < count(); ++index) {
      const FinishedItem it = item(index);
      for (TextColumn& column : texts) column.sizes.add(column.text_of(it));
    }

    Hdf5File file(path);
    describe_run(file);
    for (const TextColumn& column : texts) file.add_texts(column.name, column.sizes);
    for (const char* name : {"scores", "first_token_seconds", "seconds"}) {
      file.add_numbers<double>(name, count());
    }
    file.add_numbers<int64_t>("prompt_tokens", count());
    file.add_numbers<int64_t>("token_offsets", count() + 1);
    file.add_numbers<int32_t>("token_ids", summary_.first_sample_tokens);
    file.add_numbers<float>("logprobs", summary_.first_sample_tokens);

    int64_t offset = 0;
    file.append_one("token_offsets", offset);
    for (int64_t index = 0; index < count(); ++index) {
      const FinishedItem it = item(index);
      for (const TextColumn& column : texts) file.append_text(column.name, column.text_of(it));
      file.append_one("scores", figure_of(summary_.metric, it.score));
      file.append_one("first_token_seconds", it.first_token_seconds);
      file.append_one("seconds", it.seconds);
      file.append_one("prompt_tokens", it.prompt_tokens);
      file.append_one("token_offsets", offset += std::ssize(it.token_ids));
      file.append<int32_t>("token_ids", it.token_ids);
      file.append<float>("logprobs", it.logprobs);
    }
    file.close();
  }

 private:
  int64_t count() const { return summary_.all.count; }
  FinishedItem item(int64_t index) const { return FinishedItem::from_json(journal_.read(index).data); }

  void describe_run(Hdf5File& file) const {
    file.set_attribute("format_version", kResultsFormatVersion);
    file.set_attribute("shoal_version", std::string(version()));
    file.set_attribute("model", summary_.run.model);
    file.set_attribute("model_fingerprint", summary_.run.origin.digests.at(kModelDigest));
    file.set_attribute("metric", name_of(summary_.metric));
    file.set_attribute("layout", fmt::format("{}", fmt::join(summary_.layouts, "; ")));
    file.set_attribute("settings", summary_.settings_json());
  }

  const Summary& summary_;
  const Journal& journal_;
};

}  // namespace

bool are_files_up_to_date(const Summary& summary) {
  const Path& folder = summary.run.folder;
  const auto exists = [&](const char* name) { return path_exists(folder / name); };
  return summary.run.resumed == summary.all.count &&
         std::ranges::all_of(std::array{"predictions.jsonl", "results.h5", "report.html", "summary.json"},
                             exists) &&
         (summary.metric != Metric::none || exists("submission.json")) &&
         summary.is_told_by(read_file(folder / "summary.json"));
}

void write_item_files(const Summary& summary, const Dataset& dataset, const Journal& journal) {
  const Path& folder = summary.run.folder;
  const ResultWriter writer(summary, journal);
  replace_file(folder / "predictions.jsonl",
               [&](const Path& path) { writer.write_list(path, &FinishedItem::line, "", "\n", "\n"); });
  if (summary.metric == Metric::none) {
    const std::string id_key = as_json_string(summary.run.task.submission_id);
    const auto entry_of = [&](const FinishedItem& item) {
      return fmt::format(R"({{{}: {}, "answer": {}}})", id_key,
                         dataset.has_question_numbers() ? item.plain_id() : item.id,
                         as_json_string(item.answer));
    };
    replace_file(folder / "submission.json",
                 [&](const Path& path) { writer.write_list(path, entry_of, "[\n", ",\n", "\n]\n"); });
  }
  replace_file(folder / "results.h5", [&](const Path& path) { writer.write_hdf5(path); });
}

}  // namespace shoal::eval
