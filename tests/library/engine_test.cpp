// libshoal.so in a program that starts MPI itself.

#include "shoal/engine.h"

#include <gtest/gtest.h>
#include <mpi.h>

#include "support/files.h"

namespace shoal {
namespace {

EngineOptions options_for(std::string_view family) {
  return {.model = testing::test_data(family) / "model",
          .precision = Precision::f32,
          .device = DeviceChoice::cpu,
          .threads = 1};
}

Request asking(const std::string& prompt) { return {.prompt = prompt, .options = {.max_tokens = 6}}; }

bool is_rank_zero() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank == 0;
}

TEST(Engine, GivesOneResultStreamedAndInABatch) {
  bool has_run = false;
  const int exit_code = Engine::run(options_for("molmo"), [&](Engine& engine) {
    has_run = true;
    std::string streamed;
    const Result alone = engine.generate(asking("Hi"), [&](std::string_view text) { streamed += text; });
    EXPECT_EQ(alone.token_ids.size(), 6);
    EXPECT_EQ(streamed, alone.text);

    const std::vector<Result> all = engine.generate_all({asking("Bye"), {}, asking("Hi")});
    ASSERT_EQ(all.size(), 3);
    EXPECT_EQ(all[0].token_ids, engine.generate(asking("Bye")).token_ids);
    EXPECT_THAT(all[1].error.value_or(""), ::testing::HasSubstr("exactly one of"));
    EXPECT_EQ(all[2].token_ids, alone.token_ids);
    EXPECT_TRUE(engine.generate_all({}).empty());
  });
  EXPECT_EQ(exit_code, 0);
  EXPECT_EQ(has_run, is_rank_zero());
}

TEST(Engine, GoesOnAfterACallbackHasThrown) {
  const int exit_code = Engine::run(options_for("molmo"), [](Engine& engine) {
    const Result expected = engine.generate(asking("Hi"));
    const auto refuse = [](std::string_view /*text*/) { throw std::range_error("enough"); };
    EXPECT_THROW(engine.generate(asking("Hi"), refuse), std::range_error);
    EXPECT_EQ(engine.generate(asking("Hi")).token_ids, expected.token_ids);
  });
  EXPECT_EQ(exit_code, 0);
}

TEST(Engine, PassesOnWhatTheProgramThrows) {
  const auto run = [] {
    return Engine::run(options_for("gemma3"), [](Engine& /*engine*/) { throw std::range_error("mine"); });
  };
  if (is_rank_zero()) {
    EXPECT_THROW(run(), std::range_error);
  } else {
    EXPECT_EQ(run(), 1);
  }
}

TEST(Engine, RefusesOptionsOutOfRange) {
  EngineOptions options = options_for("gemma3");
  options.tp = 0;
  EXPECT_EQ(Engine::run(options, [](Engine& /*engine*/) { FAIL(); }), 2);
}

TEST(Engine, RunsAPolicy) {
  const int exit_code = Engine::run(options_for("cogwam"), [](Engine& engine) {
    Request request = {.prompt = "Stack the cups.",
                       .images = {testing::test_data("cogwam/images/a_composite.png")}};
    EXPECT_THAT(engine.generate(request).error.value_or(""), ::testing::HasSubstr("observation"));
    request.observation = {.state = std::vector<double>(14), .num_steps = 1};
    const Result result = engine.generate(request);
    EXPECT_FALSE(result.action.value_or(ActionChunk()).actions.empty()) << result.error.value_or("");
  });
  EXPECT_EQ(exit_code, 0);
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  int granted = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &granted);
  ::testing::InitGoogleTest(&argc, argv);
  const int exit_code = RUN_ALL_TESTS();
  MPI_Finalize();
  return exit_code;
}
