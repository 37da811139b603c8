#include "text/bpe/tokenizer_file.h"

#include <nlohmann/json.hpp>

#include <istream>
#include <streambuf>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"

namespace shoal::bpe {
namespace {

class FileBuffer : public std::streambuf {
 public:
  explicit FileBuffer(const Path& path) : stream_(File::open(path), kMaxWholeFileBytes) {}

 private:
  int_type underflow() override {
    block_.clear();
    while (block_.empty() && !stream_.is_at_end()) block_ = stream_.read_some();
    setg(block_.data(), block_.data(), block_.data() + block_.size());
    return block_.empty() ? traits_type::eof() : traits_type::to_int_type(block_.front());
  }

  TextStream stream_;
  std::string block_;
};

// Takes the parser's events. Those inside the two big tables go to flat lists, and the rest to a tree.
class Reader final : public Json::json_sax_t {
 public:
  explicit Reader(std::string origin) : origin_(std::move(origin)) {}

  TokenizerFile take() { return {JsonObject::parse(root_.dump(), origin_), std::move(tables_)}; }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::vocab || value > kMaxTokenId) return add(value);
    tables_.pieces.push_back(key_);
    tables_.ids.push_back(static_cast<int32_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (place_ == Place::merges) return add_joined_merge(value);
    if (place_ != Place::merge_pair) return add(value);
    tables_.merge_halves.push_back(value);
    return true;
  }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool start_object(size_t /*size*/) override {
    return is_model_key("vocab") ? enter(Place::vocab) : open(Json::object());
  }

  bool end_object() override { return place_ == Place::vocab ? enter(Place::tree) : close(); }

  bool start_array(size_t /*size*/) override {
    if (place_ == Place::merges) return enter(Place::merge_pair);
    return is_model_key("merges") ? enter(Place::merges) : open(Json::array());
  }

  bool end_array() override {
    if (place_ != Place::merge_pair) return place_ == Place::merges ? enter(Place::tree) : close();
    if (tables_.merge_halves.size() != 2 * (merge_count_ + 1)) reject_merge();
    ++merge_count_;
    return enter(Place::merges);
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    fail("{}: not valid JSON: {}", origin_, cause.substr(0, cause.find("; last read")));
  }

 private:
  enum class Place { tree, vocab, merges, merge_pair };

  bool is_model_key(std::string_view name) const {
    return place_ == Place::tree && open_.size() == 2 && section_ == "model" && open_.back()->is_object() &&
           key_ == name;
  }

  bool enter(Place place) {
    place_ = place;
    return true;
  }

  // The older form: both halves in one string, with a space between them.
  bool add_joined_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return true;
    const size_t space = merge.find(' ');
    if (space == std::string_view::npos || space != merge.rfind(' ')) reject_merge();
    tables_.merge_halves.push_back(merge.substr(0, space));
    tables_.merge_halves.push_back(merge.substr(space + 1));
    ++merge_count_;
    return true;
  }

  [[noreturn]] void reject_merge() const {
    fail("{}: model.merges[{}] must be two strings, or one with a single space", origin_, merge_count_);
  }

  Json& next_node() {
    if (place_ == Place::vocab) {
      fail("{}: model.vocab must give \"{}\" an id from 0 to {}", origin_, key_, kMaxTokenId);
    }
    if (place_ != Place::tree) reject_merge();
    if (++node_count_ > kMaxJsonValues) fail("{}: JSON of more than {} values", origin_, kMaxJsonValues);
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(Json value) {
    next_node() = std::move(value);
    return true;
  }

  bool open(Json container) {
    constexpr size_t kMaxDepth = 64;
    if (open_.size() == kMaxDepth) fail("{}: JSON nested more than {} deep", origin_, kMaxDepth);
    if (open_.size() == 1) section_ = key_;
    open_.push_back(&(next_node() = std::move(container)));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string origin_;
  int64_t node_count_ = 0;
  Json root_;
  ModelTables tables_;
  Place place_ = Place::tree;
  std::vector<Json*> open_;  // the tree's unfinished containers, outermost first
  std::string section_;      // the top-level key being read
  std::string key_;          // the latest key at any depth
  size_t merge_count_ = 0;
};

void flatten(const JsonObject& step, std::string_view list_key, std::vector<JsonObject>& steps) {
  if (step.required<std::string>("type") != "Sequence") {
    steps.push_back(step);
    return;
  }
  for (const JsonObject& inner : step.list<JsonObject>(list_key)) flatten(inner, list_key, steps);
}

}  // namespace

TokenizerFile read_tokenizer_file(const Path& path) {
  FileBuffer buffer(path);
  std::istream stream(&buffer);
  Reader reader(path);
  Json::sax_parse(stream, &reader);
  return reader.take();
}

std::vector<JsonObject> steps_of(const JsonObject& parent, std::string_view key, std::string_view list_key) {
  std::vector<JsonObject> steps;
  if (parent.has(key)) flatten(parent.object(key), list_key, steps);
  return steps;
}

void refuse_type(const JsonObject& step, std::string_view supported) {
  step.reject("type",
              fmt::format("\"{}\" is not supported; only {}", step.required<std::string>("type"), supported));
}

}  // namespace shoal::bpe
