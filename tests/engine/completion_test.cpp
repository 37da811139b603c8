#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/frontend.h"
#include "engine/loop_detector.h"
#include "engine/result_json.h"
#include "image/image.h"
#include "support/described.h"
#include "text/tokenizer.h"

namespace shoal::testing {
namespace {

// Random weights never point, so the test plays the model's part.
TEST(Completion, OfMolmoEndsAtItsStopTokenAndGivesPointsInPixels) {
  const Described molmo("molmo/model");
  const Path& folder = molmo.checkpoint.folder();
  const Frontend frontend(molmo, /*max_model_len=*/4096);
  const Path file = test_data("molmo/images/wide.png");
  const PreparedRequest prepared = frontend.prepare({.prompt = "Point to the door.", .images = {file}});
  Responder& completion = *prepared.responder;

  const std::string said = R"( <point x="50.0" y="25.0" alt="Tür">Tür</point>)";
  std::string streamed;
  for (const int32_t token : Tokenizer::load(folder / "tokenizer.json").encode(said + "<|endoftext|>")) {
    ASSERT_FALSE(completion.is_complete());
    streamed += completion.add({.token = {token}});
  }
  ASSERT_TRUE(completion.is_complete());
  EXPECT_EQ(streamed, said);

  const Image image = load_image(file);
  const std::string line = write_result({"0"}, result_fields({&completion.result(), 1}, false));
  EXPECT_THAT(line, ::testing::HasSubstr(R"("finish_reason":"stop")"));
  EXPECT_THAT(line, ::testing::HasSubstr(fmt::format(R"("points":[[{:#},{:#}]])",
                                                     static_cast<double>(image.width) / 2,
                                                     static_cast<double>(image.height) / 4)));
}

TEST(Completion, RewritesATableOnceItIsWhole) {
  const Described paddle("paddleocr-vl/model");
  const Frontend frontend(paddle, /*max_model_len=*/4096);
  const auto pieces_of = [&](const std::string& said, const GenerationOptions& options) {
    const PreparedRequest prepared = frontend.prepare({.prompt = "Table Recognition:", .options = options});
    std::vector<std::string> pieces;
    for (const int32_t token : frontend.text().tokenizer().encode(said + "</s>")) {
      if (std::string piece = prepared.responder->add({.token = {token}}); !piece.empty()) {
        pieces.push_back(piece);
      }
    }
    EXPECT_EQ(prepared.responder->result().text, fmt::format("{}", fmt::join(pieces, "")));
    return pieces;
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(pieces_of("<fcel>1<|LOC_1|><nl>", {}), ElementsAre("<fcel>", "1", "<nl>"));
  EXPECT_THAT(pieces_of("1<|LOC_1|>", {.skip_special_tokens = false}), ElementsAre("1", "<|LOC_1|>"));
  EXPECT_THAT(pieces_of("<fcel>1<nl>", {.table_format = TableFormat::html}),
              ElementsAre("<table><tr><td>1</td></tr></table>"));
  EXPECT_THAT(pieces_of("no table", {.table_format = TableFormat::markdown}), ElementsAre("no table"));
}

// How many tokens it takes until the loop is seen; 0 if it never is.
size_t tokens_until_loop(int64_t repeats, int32_t period) {
  LoopDetector detector(repeats);
  std::vector<int32_t> tokens = {-1, -2, -3};
  for (size_t count = 1; count <= 2000; ++count) {
    if (detector.is_looping(std::span(tokens).first(count))) return count;
    tokens.push_back(static_cast<int32_t>(count) % period);
  }
  return 0;
}

TEST(LoopDetector, WaitsForTheRepeatsAndForThirtyTwoTokens) {
  EXPECT_EQ(tokens_until_loop(4, 20), 3 + 80);
  EXPECT_EQ(tokens_until_loop(4, 1), 3 + 32);
  EXPECT_EQ(tokens_until_loop(50, 1), 3 + 50);
  EXPECT_EQ(tokens_until_loop(2, 256), 3 + 512);
  EXPECT_EQ(tokens_until_loop(2, 257), 0);
}

}  // namespace
}  // namespace shoal::testing
