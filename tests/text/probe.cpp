// Answers JSON Lines requests about text, so that the Python tests can compare us with the originals.
//
//   {"tokenizer": FILE or FOLDER}  loads the tokenizer for the requests that follow
//   {"encode": TEXT}     gives {"ids": [...], "with_special_tokens": [...]}
//   {"decode": IDS}      gives {"text": ..., "with_special_tokens": ...}
//   {"template": FOLDER, "variables": {...}}  gives {"text": ...}
//
// Rejected input gives {"error": MESSAGE}.

#include <nlohmann/json.hpp>

#include <iostream>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "text/chat_template.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace shoal {
namespace {

std::string decode(const Tokenizer& tokenizer, const std::vector<int32_t>& ids, bool skip_special_tokens) {
  Detokenizer detokenizer(tokenizer, skip_special_tokens);
  std::string text;
  for (const int32_t id : ids) {
    const std::string piece = detokenizer.push(id);
    require_valid_utf8(piece, "a streamed piece");
    text += piece;
  }
  return text + detokenizer.finish();
}

class Probe {
 public:
  OrderedJson answer(const OrderedJson& request) {
    if (request.contains("template")) {
      const auto chat = ChatTemplate::load(request["template"].get<std::string>());
      if (!chat) fail("the folder has no template");
      return {{"text", chat->render(request.at("variables"))}};
    }
    if (request.contains("tokenizer")) {
      const Path path = request["tokenizer"].get<std::string>();
      tokenizer_ = std::filesystem::is_directory(path) ? Tokenizer::load_from(path) : Tokenizer::load(path);
      return OrderedJson::object();
    }
    if (!tokenizer_) fail("no tokenizer is loaded");
    if (request.contains("encode")) {
      const auto text = request["encode"].get<std::string>();
      return {{"ids", tokenizer_->encode(text)},
              {"with_special_tokens", tokenizer_->encode_with_special_tokens(text)}};
    }
    const auto ids = request.at("decode").get<std::vector<int32_t>>();
    return {{"text", decode(*tokenizer_, ids, true)},
            {"with_special_tokens", decode(*tokenizer_, ids, false)}};
  }

 private:
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace
}  // namespace shoal

int main() try {
  shoal::Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << probe.answer(shoal::OrderedJson::parse(line)) << '\n';
    } catch (const shoal::InputError& error) {
      std::cout << shoal::to_text({{"error", error.what()}}) << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
