#include "apps/cli/result_file.h"

#include "base/error.h"

namespace shoal::cli {

namespace fs = std::filesystem;

ResultFile::ResultFile(const std::string& output, const std::function<Origin()>& find_origin)
    : is_named_(output != "-"),
      is_new_(!path_exists(output)),
      file_(is_named_ ? File::open_for_writing(output) : File::standard_output()) {
  if (!is_named_ || !fs::is_regular_file(output)) return;
  const std::string stem = fs::canonical(output);
  const Path journal = stem + ".journal";
  lease_ = std::make_unique<Lease>(stem + ".lease", output);
  const bool has_contents = file_.size() > 0;
  if (is_new_ && !has_contents) fs::remove(journal);
  if (find_origin && (!has_contents || path_exists(journal))) {
    journal_ = std::make_unique<Journal>(journal, output, find_origin(), *lease_);
  }
  // Only a journal with items can vouch for what is there, and only its own run may go on with it.
  if (journal_ != nullptr ? has_contents && journal_->is_empty() : has_contents || path_exists(journal)) {
    fail("{}: holds the results of another run; delete it to start again, or choose another --output",
         output);
  }
}

void ResultFile::begin() {
  int64_t kept_bytes = 0;
  if (journal_ != nullptr) {
    lease_->confirm();
    const File earlier = File::open(file_.name());
    for (; journal_->is_done(written_); ++written_) {
      const std::string line = take_line(written_);
      if (earlier.text_at(kept_bytes, std::ssize(line)) != line) break;
      kept_bytes += std::ssize(line);
    }
  }
  if (is_named_) file_.truncate(kept_bytes);
  write_those_in_turn();
}

std::string ResultFile::take_line(int64_t index) {
  return (journal_ != nullptr ? journal_->read(index).data : std::move(waiting_.extract(index).mapped())) +
         "\n";
}

void ResultFile::add(int64_t index, Journal::Record record) {
  if (journal_ != nullptr) {
    journal_->append(index, record);
  } else {
    waiting_[index] = std::move(record.data);
  }
  write_those_in_turn();
}

void ResultFile::write_those_in_turn() {
  while (journal_ != nullptr ? journal_->is_done(written_) : waiting_.contains(written_)) {
    file_.write(take_line(written_++));
  }
}

void ResultFile::close(int64_t count) {
  if (lease_ != nullptr) lease_->confirm();
  for (; written_ < count; ++written_) {
    if (journal_ != nullptr ? journal_->has(written_) : waiting_.contains(written_)) {
      file_.write(take_line(written_));
    }
  }
  file_.sync();
  file_.close();
}

}  // namespace shoal::cli
