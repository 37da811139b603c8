#include "apps/eval/scoring/metric.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <numeric>

#include "apps/eval/scoring/answers.h"
#include "apps/eval/scoring/choice_reader.h"
#include "apps/eval/scoring/intervals.h"
#include "apps/eval/scoring/mmmu.h"
#include "apps/eval/scoring/numbers.h"
#include "apps/eval/scoring/pointing.h"
#include "apps/eval/scoring/vqa.h"
#include "support/files.h"

namespace shoal::eval {
namespace {

using Texts = std::vector<std::string>;

double score(Metric metric, const std::string& completion, const Texts& answers) {
  return figure_of(metric, judge(metric, {.answers = answers}, {.text = completion}).score);
}

TEST(ExactMatch, IgnoresOnlyOuterWhiteSpace) {
  EXPECT_EQ(score(Metric::exact_match, " Paris\u00A0\n", {"Rome", "Paris"}), 1);
  EXPECT_EQ(score(Metric::exact_match, "paris", {"Paris"}), 0);
  EXPECT_EQ(score(Metric::exact_match, "Paris.", {"Paris"}), 0);
}

TEST(VqaAccuracy, RisesByThreeTenthsForEachOfTenPeopleWhoAgree) {
  for (const auto& [agreeing, expected] :
       {std::pair{0, 0.0}, {1, 0.3}, {2, 0.6}, {3, 0.9}, {4, 1.0}, {10, 1.0}}) {
    Texts answers(10, "cat");
    std::fill_n(answers.begin(), agreeing, "2 dogs");
    EXPECT_NEAR(score(Metric::vqa_accuracy, " The two Dogs.", answers), expected, 1e-12);
  }
}

TEST(VqaAccuracy, NormalizesAsTheChallengeDoes) {
  EXPECT_EQ(normalize_vqa_answer("Coca-Cola!"), "coca cola");
  EXPECT_EQ(normalize_vqa_answer("1,000 t-shirts"), "1000 tshirts");
  EXPECT_EQ(normalize_vqa_answer("a - b-c"), "bc");
  EXPECT_EQ(normalize_vqa_answer("3.5 p.m."), "3.5 pm");
  EXPECT_EQ(normalize_vqa_answer("None\tdont couldnt've 10:30 it's its"),
            "0 don't couldn't've 10:30 it's its");
}

TEST(Anls, IsOneLessTheDistanceBelowOneHalf) {
  EXPECT_DOUBLE_EQ(score(Metric::anls, "kitten", {"sitting"}), 1 - (3.0 / 7));
  EXPECT_DOUBLE_EQ(score(Metric::anls, "CocaCola", {"Pepsi", "Coca Cola"}), 1 - (1.0 / 9));
  EXPECT_DOUBLE_EQ(score(Metric::anls, " CAFÉ  Noir", {"café noir"}), 1);
  EXPECT_DOUBLE_EQ(score(Metric::anls, "cafe", {"café"}), 0.75);
  EXPECT_EQ(score(Metric::anls, "abxy", {"abcd"}), 0);
  EXPECT_EQ(score(Metric::anls, "", {"a"}), 0);
}

TEST(RelaxedAccuracy, AllowsNumbersFivePercent) {
  for (const auto& [completion, answer] : {std::pair{"105", "100"},
                                           {"1.05", "1"},
                                           {"-9.6", "-10"},
                                           {"12%", "0.12"},
                                           {"0.0", "0"},
                                           {"YES", "Yes"},
                                           {"nan", "NaN"}}) {
    EXPECT_EQ(score(Metric::relaxed_accuracy, completion, {answer}), 1) << completion;
  }
  for (const auto& [completion, answer] :
       {std::pair{"105.1", "100"}, {"100", "95"}, {"12%", "12"}, {"0.01", "0"}, {"5 kg", "5"}}) {
    EXPECT_EQ(score(Metric::relaxed_accuracy, completion, {answer}), 0) << completion;
  }
}

TEST(Cer, CountsEditsOfCharactersOverAllAnswersLengths) {
  Score sum = judge(Metric::cer, {.answers = {"sitting"}}, {.text = " kitten\n"}).score;
  EXPECT_DOUBLE_EQ(figure_of(Metric::cer, sum), 3.0 / 7);
  sum += judge(Metric::cer, {.answers = {"日本語"}}, {.text = "日木語"}).score;
  EXPECT_DOUBLE_EQ(figure_of(Metric::cer, sum), 4.0 / 10);
  sum += score_of_failure(Metric::cer, {.answers = {"ab"}});
  EXPECT_DOUBLE_EQ(figure_of(Metric::cer, sum), 6.0 / 12);
  EXPECT_EQ(score(Metric::cer, "abcd", {"x"}), 4);
}

TEST(Perplexity, WeighsTokensAlike) {
  const float half = std::log(0.5F);
  Score sum = judge(Metric::perplexity, {}, {.logprobs = {half, half, half}}).score;
  sum += judge(Metric::perplexity, {}, {.logprobs = {5 * half}}).score;
  sum += score_of_failure(Metric::perplexity, {});
  EXPECT_NEAR(figure_of(Metric::perplexity, sum), 4, 1e-6);
}

TEST(MultipleChoice, FindsTheOneChoiceThatACompletionMeans) {
  const Texts choices = {"a leaf", "the root", "stem", "b"};
  for (const char* completion :
       {"B", " (B)", "B. stem", "**B**", "The answer is B.", "Answer: B", "A plant drinks by B", "The Root.",
        "It is the root, surely", "Not A, the answer is (B)"}) {
    EXPECT_EQ(choice_in(completion, choices), 1) << completion;
  }
  EXPECT_EQ(choice_in("b", choices), 3);
  EXPECT_EQ(choice_in("c", choices), 2);
  EXPECT_EQ(choice_in("A leaf", choices), 0);
  for (const char* completion : {"", "E", "B or C", "Banana", "a leaf or the root", "system"}) {
    EXPECT_EQ(choice_in(completion, choices), std::nullopt) << completion;
  }
}

TEST(MultipleChoice, TakesAnAnswerAsLetterTextOrIndex) {
  const Texts choices = {"2", "0", "x"};
  EXPECT_EQ(right_choice("C", false, choices), 2);
  EXPECT_EQ(right_choice("x", false, choices), 2);
  EXPECT_EQ(right_choice("1", false, choices), 1);
  EXPECT_EQ(right_choice("0", true, choices), 0);
  EXPECT_EQ(right_choice("(b)", false, choices), 1);
  EXPECT_THAT([&] { right_choice("0", false, choices); }, testing::is_rejected_with("write the letter"));
  EXPECT_THAT([&] { right_choice("D", false, choices); }, testing::is_rejected_with("of the 3 choices"));
}

TEST(MultipleChoice, ByLikelihoodAlsoScoresPerCharacter) {
  const Judgement judged =
      judge_likelihoods({.answers = {"B"}, .choices = {"no", "certainly"}}, std::array{-4.0, -9.0});
  EXPECT_EQ(judged.prediction, "A");
  EXPECT_THAT(judged.score.values, ::testing::ElementsAre(0, 1, 0));
}

TEST(Count, IsTheTotalOrTheNumberOfPoints) {
  EXPECT_EQ(
      count_in(R"(Counting the <points x1="1.0" y1="2.0" alt="3 boats">3 boats</points> shows a total of 2.)",
               1),
      2);
  EXPECT_EQ(count_in("That is a total of 12 boats in 2 rows", 0), 12);
  EXPECT_EQ(count_in(R"(<points x1="1.0" y1="2.0" x2="3.0" y2="4.0" alt="boats">boats</points>)", 2), 2);
  EXPECT_EQ(count_in("There are none.", 0), 0);
  EXPECT_EQ(count_in("There are no boats.", 0), 0);
  EXPECT_EQ(count_in("I see Three boats.", 0), 3);
  for (const char* completion : {"", "Many.", "2 or 3 boats", "2.5"}) {
    EXPECT_EQ(count_in(completion, 0), std::nullopt) << completion;
  }
  EXPECT_EQ(score(Metric::count, " seven", {"7"}), 1);
}

// A strip of 20 pixels, whose masks reach 2 pixels from their targets.
PointingScore score_on_strip(const std::vector<Point>& points, const std::vector<Point>& targets) {
  Image mask = Image::of_size(20, 1);
  return score_pointing(points, targets, [&](size_t target) -> const Image& {
    for (int x = 0; x < 20; ++x) mask.pixels[x * kChannels] = std::abs(x - targets[target].x) <= 2 ? 255 : 0;
    return mask;
  });
}

TEST(Numeric, TakesTheStatedOrLastNumberInAnySpelling) {
  const std::map<std::string, std::optional<std::string>> readings = {
      {"From 3 to $1,200.50.", "1200.5"},
      {"18.00", "18"},
      {"5-3", "3"},
      {"x = -3", "-3"},
      {"\u22122 degrees", "-2"},
      {"-$4", "-4"},
      {"about .5", "0.5"},
      {"It ends.5", "5"},
      {"2e-3", "0.002"},
      {"3/4", "0.75"},
      {"1,2,3", "3"},
      {"12%", "12"},
      {"-0", "0"},
      {R"(\boxed{\frac{1}{4}} of 8)", "0.25"},
      {R"(\boxed{1{,}000})", "1000"},
      {"#### 7\nAnd 8", "7"},
      {"#### 1. Add\nIt is 9", "9"},
      {"12345678901234567891", "12345678901234567891"},
      {"1/0", std::nullopt},
      {"none", std::nullopt}};
  for (const auto& [text, number] : readings) EXPECT_EQ(final_number(text), number) << text;
}

TEST(Mmmu, FindsTheLastChoiceThatIsNamed) {
  const Item item = {.id = "1", .answers = {"B"}, .choices = {"cat", "dog", "cow"}};
  for (const char* text :
       {"B", "B.", "(A) or rather (B), not C", "A is wrong, so B", "I think that it is a dog"}) {
    EXPECT_EQ(judge_mmmu(item, text, /*guesses=*/true).prediction, "B") << text;
  }
  EXPECT_EQ(judge_mmmu(item, "B: dog", /*guesses=*/false).prediction, "B");
  EXPECT_FALSE(judge_mmmu(item, "Hm", /*guesses=*/false).prediction);
  const Judgement guess = judge_mmmu(item, "Hm", /*guesses=*/true);
  EXPECT_TRUE(guess.prediction && guess.is_unreadable);
}

TEST(Mmmu, ComparesOpenAnswersByTheirConclusion) {
  EXPECT_EQ(score(Metric::mmmu, "So the answer is 1,200.004 volts.", {"1200"}), 1);
  EXPECT_EQ(score(Metric::mmmu, "3.43", {"24/7", "3.429"}), 1);
  EXPECT_EQ(score(Metric::mmmu, "12 times 2 is 24", {"12"}), 0);
  EXPECT_EQ(score(Metric::mmmu, "The Tampa region", {"tampa"}), 1);
  EXPECT_EQ(score(Metric::mmmu, "C", {"c"}), 1);
  EXPECT_EQ(score(Metric::mmmu, "Acid", {"c"}), 0);
}

TEST(MathVista, TruncatesIntegersRoundsFloatsAndAlwaysChooses) {
  const auto taken_for = [](const Item& item, const std::string& text) {
    return judge(Metric::mathvista, item, {.text = text}).prediction;
  };
  EXPECT_EQ(taken_for({.decimals = 0}, "It is 2.9"), "2");
  EXPECT_EQ(taken_for({.decimals = 2}, "2.675"), "2.67");
  EXPECT_EQ(taken_for({.decimals = 1}, "Hm"), std::nullopt);
  const Item choice = {.choices = {"B", "A triangle", "145°"}};
  EXPECT_EQ(taken_for(choice, "B"), "B");
  EXPECT_EQ(taken_for(choice, "A triangle"), "B");
  EXPECT_EQ(taken_for(choice, "145"), "C");
}

TEST(Pointing, CountsPointsInsideTheMaskOfTheirOwnTarget) {
  const PointingScore one_of_three = score_on_strip({{3.2, 0}, {4, 0}, {19, 0}}, {{3, 0}, {12, 0}});
  EXPECT_DOUBLE_EQ(one_of_three.precision, 1.0 / 3);
  EXPECT_DOUBLE_EQ(one_of_three.recall, 0.5);
  EXPECT_DOUBLE_EQ(one_of_three.f1, 0.4);
  // Pairing the nearest first would leave the second point outside.
  EXPECT_EQ(score_on_strip({{7, 0}, {10, 0}}, {{5, 0}, {8, 0}}).f1, 1);
  EXPECT_EQ(score_on_strip({{5.6, 0}}, {{3, 0}}).f1, 0);
  EXPECT_EQ(score_on_strip({{20, 0}}, {{19, 0}}).f1, 0);
  EXPECT_EQ(score_on_strip({}, {{3, 0}}).f1, 0);
}

TEST(Pointing, AtWhatIsAbsentScoresOnlyWithoutPoints) {
  EXPECT_EQ(score_on_strip({}, {}).f1, 1);
  EXPECT_EQ(score_on_strip({{1, 0}}, {}).f1, 0);
}

RC_GTEST_PROP(Pointing, PairsAsWellAsTryingAllWays, ()) {
  const auto any_points = [] {
    std::vector<Point> points(*rc::gen::resize(100, rc::gen::inRange(0, 7)));
    const auto coordinate = rc::gen::resize(100, rc::gen::inRange(0, 12));
    for (Point& point : points) point = {static_cast<double>(*coordinate), static_cast<double>(*coordinate)};
    return points;
  };
  const std::vector<Point> points = any_points();
  const std::vector<Point> targets = any_points();
  const auto total_distance = [&](const std::vector<int64_t>& point_of) {
    double total = 0;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (point_of[i] < 0 || point_of[i] >= std::ssize(points)) continue;
      total += std::hypot(points[point_of[i]].x - targets[i].x, points[point_of[i]].y - targets[i].y);
    }
    return total;
  };
  std::vector<int64_t> order(std::max(points.size(), targets.size()));
  std::iota(order.begin(), order.end(), 0);
  double least = total_distance(order);
  while (std::ranges::next_permutation(order).found) least = std::min(least, total_distance(order));

  const std::vector<int64_t> matched = match_points(points, targets);
  std::set<int64_t> used(matched.begin(), matched.end());
  used.erase(-1);
  RC_ASSERT(used.size() == std::min(points.size(), targets.size()));
  RC_ASSERT(std::abs(total_distance(matched) - least) < 1e-9);
}

TEST(MultipleChoice, ReadsTheUsualWaysOfAnswering) {
  const Texts choices = {"red", "green", "vitamin C", "dark red"};
  for (const char* completion : {"Answer:B",
                                 "B.green",
                                 "(B)green",
                                 "B)",
                                 R"(\boxed{B})",
                                 R"(So $\boxed{\text{B}}$.)",
                                 "The answer is b.",
                                 "THE ANSWER IS B. A is incorrect.",
                                 "<answer>B</answer>",
                                 "答案是B。",
                                 "Option B",
                                 "I think it's B",
                                 "[B]",
                                 "A. red seems likely at first. But the final answer is B",
                                 "A is wrong, so B",
                                 "Not D but B",
                                 "The correct option is (B), not C",
                                 "Of A and B, B is correct",
                                 "The answer is green, not A",
                                 "It is greenish",
                                 "green, not red",
                                 "The answer is A? No. Answer: **B**"}) {
    EXPECT_EQ(choice_in(completion, choices), 1) << completion;
  }
  for (const char* completion :
       {"A because it is ripe", "A red", "The answer is a red one", "My answer: a"}) {
    EXPECT_EQ(choice_in(completion, choices), 0) << completion;
  }
  EXPECT_EQ(choice_in("It needs vitamin C.", {"vitamin C", "iron", "zinc"}), 0);
  EXPECT_EQ(choice_in("It is dark red", choices), 3);
  EXPECT_EQ(choice_in("About 3.5", {"3", "5", "3.5", "-3.5"}), 2);
  EXPECT_EQ(choice_in("<", {">", "<"}), 1);
  EXPECT_EQ(choice_in("是一只猫", {"狗", "猫"}), 1);
  for (const char* completion :
       {"The answer is A or B", "A, B or C", "Not A", "I cannot tell", "A dog, I think"}) {
    EXPECT_EQ(choice_in(completion, choices), std::nullopt) << completion;
  }
}

TEST(Intervals, AreWilsonsWhereNoneOrAllAreRight) {
  const Estimate none = estimate(Metric::exact_match, std::vector<Score>(40));
  EXPECT_EQ(none.low, 0);
  EXPECT_NEAR(none.high, 0.0876, 1e-4);
  const Estimate all = estimate(Metric::anls, std::vector<Score>(40, {{1}}));
  EXPECT_NEAR(all.low, 0.9124, 1e-4);
  EXPECT_DOUBLE_EQ(all.high, 1);
  EXPECT_GT(estimate(Metric::cer, std::vector<Score>(40)).high, 0);
}

TEST(Intervals, AgreeWithTheNormalIntervalOfAProportion) {
  std::vector<Score> scores(2500);
  for (size_t i = 0; i < 500; ++i) scores[i].values[0] = 1;
  const double margin = 1.96 * std::sqrt(0.2 * 0.8 / 2500);
  for (const Metric metric : {Metric::exact_match, Metric::cer}) {
    const Estimate found = estimate(metric, scores);
    EXPECT_DOUBLE_EQ(found.value, 0.2);
    EXPECT_NEAR(found.low, 0.2 - margin, 0.002);
    EXPECT_NEAR(found.high, 0.2 + margin, 0.002);
  }
}

}  // namespace
}  // namespace shoal::eval
