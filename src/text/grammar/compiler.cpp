#include "text/grammar/compiler.h"

#include <nlohmann/json.hpp>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <future>
#include <list>
#include <mutex>

#include "base/error.h"
#include "text/grammar/compiled_grammar.h"
#include "text/grammar/xgrammar_watch.h"
#include "text/utf8.h"

namespace shoal {
namespace {

constexpr int64_t kCacheBytes = int64_t{256} << 20;
constexpr size_t kCacheEntries = 1024;
constexpr double kMaxCompileSeconds = 20;

// Whether some UTF-8 text holds these bytes.
bool fits_into_text(std::string_view bytes) {
  while (!bytes.empty() && (static_cast<uint8_t>(bytes.front()) & 0xC0) == 0x80) bytes.remove_prefix(1);
  bytes.remove_prefix(valid_utf8_length(bytes));
  return bytes.empty() || first_character(bytes).status == Utf8Character::Status::cut_short;
}

// A token without text is never allowed, except as a stop token.
std::shared_ptr<const GrammarVocabulary> make_vocabulary(const GrammarCompiler::Tokens& tokens) {
  std::vector<std::string> texts(tokens.count);
  for (int32_t id = 0; id < tokens.count; ++id) {
    const bool is_hidden = tokens.tokenizer->is_special(id) && std::ranges::count(tokens.marks, id) == 0;
    std::string bytes = tokens.tokenizer->bytes_of(id);
    if (!is_hidden && std::ranges::count(tokens.stop_ids, id) == 0 && fits_into_text(bytes)) {
      texts[id] = std::move(bytes);
    }
  }
  GrammarVocabulary vocabulary = {
      xgrammar::TokenizerInfo(texts, xgrammar::VocabType::RAW, std::nullopt, tokens.stop_ids)};
  for (const char lead : {'\xE0', '\xED', '\xF0', '\xF4'}) {
    TokenMask& successors = vocabulary.successors_by_lead[lead];
    successors.resize(xgrammar::GetBitmaskSize(static_cast<int>(tokens.count)));
    for (int32_t id = 0; id < tokens.count; ++id) {
      if (!texts[id].empty() && fits_into_text(lead + texts[id])) allow_token(successors, id);
    }
  }
  return std::make_shared<const GrammarVocabulary>(std::move(vocabulary));
}

// It reads the grammar apart first, since one from XGrammar's cache would repeat no warning.
xgrammar::CompiledGrammar compile_in_full(const std::string& tag, const xgrammar::TokenizerInfo& tokens,
                                          xgrammar::GrammarCompiler& compiler) {
  XGrammarWatch watch(kMaxCompileSeconds);  // NOLINT(misc-const-correctness): XGrammar changes it
  const auto read = xgrammar::Grammar::FromStructuralTag(tag, tokens);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&read)) {
    fail("{}", std::visit([](const auto& it) { return it.what(); }, *error));
  }
  if (const auto& warning = watch.warning()) fail("it cannot be enforced in full: {}", *warning);
  return compiler.CompileStructuralTag(tag);
}

}  // namespace

struct GrammarCompiler::State {
  struct Entry {
    std::string tag;
    std::shared_future<std::shared_ptr<const CompiledGrammar>> outcome;
    int64_t bytes = 0;
  };

  std::shared_ptr<const CompiledGrammar> compile(const std::string& tag) {
    std::call_once(has_vocabulary, [&] {
      vocabulary = make_vocabulary(tokens);
      // Its cache shares the work on rules that many grammars have, such as that of a JSON string.
      compiler = std::make_unique<xgrammar::GrammarCompiler>(vocabulary->tokens, /*max_threads=*/1,
                                                             /*cache_enabled=*/true, kCacheBytes);
    });
    try {
      const xgrammar::CompiledGrammar compiled = compile_in_full(tag, vocabulary->tokens, *compiler);
      note_size(tag, static_cast<int64_t>(compiled.MemorySizeBytes()));
      return std::make_shared<const CompiledGrammar>(CompiledGrammar{compiled, vocabulary});
    } catch (const std::exception& error) {
      // A Lark error goes on to quote its line, however long that is.
      const std::string_view cause = error.what();
      fail("{}", cause.substr(0, cause.find('\n')));
    }
  }

  void note_size(const std::string& tag, int64_t bytes) {
    const std::lock_guard lock(mutex);
    if (const auto entry = std::ranges::find(latest, tag, &Entry::tag); entry != latest.end()) {
      entry->bytes += bytes;
    }
  }

  // The first thread to ask for the outcome does the work.
  auto find_or_add(const std::string& tag) {
    const std::lock_guard lock(mutex);
    if (const auto found = std::ranges::find(latest, tag, &Entry::tag); found != latest.end()) {
      latest.splice(latest.begin(), latest, found);
      return latest.front().outcome;
    }
    int64_t bytes = 0;
    for (const Entry& entry : latest) bytes += entry.bytes;
    for (; bytes > kCacheBytes || latest.size() >= kCacheEntries; latest.pop_back()) {
      bytes -= latest.back().bytes;
    }
    latest.push_front(
        {tag, std::async(std::launch::deferred, [this, tag] { return compile(tag); }), std::ssize(tag)});
    return latest.front().outcome;
  }

  Tokens tokens;
  std::once_flag has_vocabulary;
  std::shared_ptr<const GrammarVocabulary> vocabulary;
  std::unique_ptr<xgrammar::GrammarCompiler> compiler;
  std::mutex mutex;  // for `latest`
  std::list<Entry> latest;
};

GrammarCompiler::GrammarCompiler(Tokens tokens) : state_(std::make_unique<State>()) {
  std::erase_if(tokens.stop_ids, [&](int32_t id) { return id >= tokens.count; });
  state_->tokens = std::move(tokens);
}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const CompiledGrammar> GrammarCompiler::compile(const OrderedJson& format) const {
  if (state_->tokens.stop_ids.empty()) fail("the checkpoint names no eos_token_id to end the output with");
  return state_->find_or_add(to_text({{"type", "structural_tag"}, {"format", format}})).get();
}

}  // namespace shoal
