#include "apps/eval/data/dataset.h"

#include <fmt/ranges.h>

#include "support/files.h"

namespace shoal::eval {
namespace {

using ::testing::ElementsAre;
using testing::is_rejected_with;

class Data : public ::testing::Test {
 protected:
  Dataset open(std::string_view text, Task task = {.metric = Metric::exact_match},
               std::string_view name = "data") {
    task.data = folder.write(name, text);
    return {task, {}};
  }

  // Ids, prompts and answers, in one line.
  std::string read(std::string_view text, const Task& task = {.metric = Metric::exact_match}) {
    const Dataset dataset = open(text, task);
    std::string all;
    for (int64_t index = 0; index < dataset.size(); ++index) {
      const Item item = dataset.item(index);
      all +=
          fmt::format("{}|{}|{};", item.id, item.request.prompt.value_or(""), fmt::join(item.answers, "/"));
    }
    return all;
  }

  testing::ScratchFolder folder;
};

TEST_F(Data, ReadsAlikeInEveryFormat) {
  const std::string first = R"({"id": 1, "question": "Say \"a\",\nb}", "answers": ["x", "l'é"]})";
  const std::string second = "{\"id\": \"007\",\n \"prompt\": \"Q\", \"answer\": 3}";
  const std::string semicolons =
      "\xEF\xBB\xBFMy set;;\r\n\r\n ID ;Question;ANSWER\r\n"
      "1;\"Say \"\"a\"\",\r\nb}\";['x' 'l\\'\\xe9']\r\n;;\r\n007;Q;3;\r\n";
  const std::string tabs =
      "\tindex\tquestion\tanswer\n"
      "0\t1\t\"Say \"\"a\"\",\nb}\"\t[\"x\", \"l'\\u00e9\"]\n1\t007\tQ\t3\n";
  const std::vector<std::string> texts = {
      first + "\n" + second,
      "\xEF\xBB\xBF" + first + "\r\n\r\n" + second + "\r\n",
      " [\n" + first + " ,\n" + second + "\n]\n",
      "id,question,answer\n1,\"Say \"\"a\"\",\nb}\",\"['x', \"\"l'é\"\"]\"\n007,Q,3",
      semicolons,
      tabs};
  for (const std::string& text : texts) {
    EXPECT_EQ(read(text, {.metric = Metric::anls}), "1|Say \"a\",\nb}|x/l'é;\"007\"|Q|3;") << text;
  }
}

TEST_F(Data, KeepsTextThatOnlyLooksLikeQuotingOrAList) {
  EXPECT_EQ(read("question\tanswer\n\"Hi\" he said\t[sic]\n5\" disk\tNone\n"),
            "0|\"Hi\" he said|[sic];1|5\" disk|None;");
  EXPECT_EQ(read(R"({"prompt": "Q", "answer": "['a']"})"), "0|Q|['a'];");
  EXPECT_EQ(read("question,answer\nQ,['\\uD83D\\uDE00\\U0001f600']\n"), "0|Q|😀😀;");
  EXPECT_EQ(read("Question\n\"One, two\"\n"), "0|One, two|;");
  EXPECT_EQ(read("prompt\nOne\nTwo; or three\n"), "0|One|;1|Two; or three|;");
}

TEST_F(Data, ReadsRecordsLongerThanItsBuffer) {
  const std::string wide(size_t{3} << 20, 'w');
  const std::string expected = "0|" + wide + "|a;1|Q|b;";
  EXPECT_TRUE(read("question,answer\n\"" + wide + "\",a\nQ,b\n") == expected);
  EXPECT_TRUE(read(R"([{"prompt": ")" + wide + R"(", "answer": "a"}, {"prompt": "Q", "answer": "b"}])") ==
              expected);
}

TEST_F(Data, FollowsVlmEvalKitsImagesAndOptions) {
  const std::string jpeg = "/9j/" + std::string(80, 'A');
  const std::string png = "iVBOR" + std::string(80, 'B');
  const Dataset dataset = open(fmt::format("index\tquestion\thint\tA\tB\tC\tanswer\timage\timage_path\n"
                                           "7\tQ\t\tx\tNone\t\tB\t9.0\t\n"
                                           "9\tQ\tLook.\tx\ty\tz\tC\t{0}\t9.jpg\n"
                                           "10\tQ\t\tx\ty\t\tA\t['{0}', '{1}']\t\n"
                                           "11\tQ\t\tx\ty\t\tA\t\t['a b.png', '/c.png']\n",
                                           jpeg, png),
                               {.metric = Metric::multiple_choice});
  EXPECT_THAT(dataset.item(0).request.images, ElementsAre("data:;base64," + jpeg));
  EXPECT_THAT(dataset.item(0).choices, ElementsAre("x", "None"));
  EXPECT_EQ(dataset.item(1).request.prompt,
            "Look.\nQ\nA. x\nB. y\nC. z\nAnswer with the letter of the right option.");
  EXPECT_THAT(dataset.item(2).request.images, ElementsAre("data:;base64," + jpeg, "data:;base64," + png));
  EXPECT_THAT(dataset.item(3).request.images, ElementsAre((folder.path() / "a b.png").string(), "/c.png"));
}

TEST_F(Data, ReadsChoicesAndAnswersAsTheHubNestsThem) {
  const Task task = {.metric = Metric::multiple_choice, .prompt_template = "{choices}"};
  const char* from_pandas =
      "choices,answerKey\n\"{'text': array(['2', '1'], dtype=object), 'label': array(['1', '2'], "
      "dtype=object)}\",2";
  for (const char* text :
       {R"({"choices": {"text": ["2", "1"], "label": ["1", "2"]}, "answerKey": "2"})",
        R"({"choices": [{"text": "2", "label": "x"}, {"text": "1", "label": "y"}], "answerKey": "y"})",
        R"({"options": {"A": "2", "B": "1", "C": null}, "answer": "B"})",
        R"({"options": "['2', '1']", "label": 1})", from_pandas}) {
    EXPECT_EQ(read(text, task), "0|A. 2\nB. 1|B;") << text;
  }
  EXPECT_EQ(read(R"({"prompt": "Q", "answers": {"text": ["a", "b"], "answer_start": [0, 4]}}
                    {"prompt": "Q", "answers": {"text": [], "answer_start": []}}
                    {"prompt": "Q", "answers": "['a', 'b']"})"),
            "0|Q|a/b;1|Q|;2|Q|a/b;");
  const Item item =
      open(R"({"prompt": "Q", "image_1": "data", "image_2": {"path": "data"}, "image_3": null})", {}).item(0);
  EXPECT_EQ(item.request.images.size(), 2);
}

TEST_F(Data, ScoresOpenQuestionsAmongChoicesByTheirAnswers) {
  const Dataset dataset =
      open("question,A,B,answer,question_type\nQ,x,y,B,\nQ,,,12.50,\nQ,,,Rome,\nQ,,,B,open\nQ,,,B,\n",
           {.metric = Metric::multiple_choice, .prompt_template = "{question}{choices}"});
  std::vector<Metric> metrics(dataset.size());
  for (int64_t index = 0; index < dataset.size(); ++index) metrics[index] = dataset.item(index).metric;
  EXPECT_THAT(metrics, ElementsAre(Metric::multiple_choice, Metric::numeric, Metric::normalized_match,
                                   Metric::normalized_match, Metric::multiple_choice));
  EXPECT_THAT(dataset.item(1).answers, ElementsAre("12.5"));
}

TEST_F(Data, MapsColumnsAndFillsTemplatesOnce) {
  const Task task = {.metric = Metric::multiple_choice,
                     .limit = 1,
                     .id_column = "n",
                     .prompt_column = "ask",
                     .answer_column = "gold",
                     .choices_column = "opts",
                     .prompt_template = "{{{Topic}}} {question}\n{choices}",
                     .choice_template = "{letter}: {text}"};
  EXPECT_EQ(read("n,topic,ask,opts,gold\nk,t,{topic}?,\"['p', 'q']\",q\nm,t,?,\"['p', 'q']\",A\n", task),
            "\"k\"|{t} {topic}?\nA: p\nB: q|B;");
}

TEST_F(Data, RefusesAColumnThatCouldBeDataOrASetting) {
  const std::string weather = "question,Temperature,answer\nHot?,1.5,no\n";
  EXPECT_THAT([&] { open(weather); }, testing::is_rejected_with("line 2: Temperature could be your data"));
  EXPECT_THAT([&] { open(R"({"prompt": "Hot?", "temperature": 35})", {}); },
              testing::is_rejected_with("--data-column"));
  for (const Task& task :
       {Task{.metric = Metric::exact_match, .data_columns = {"temperature"}},
        Task{.metric = Metric::exact_match, .prompt_template = "{question} {temperature}"}}) {
    const Item item = open(weather, task).item(0);
    EXPECT_EQ(item.request.options.temperature, 0);
    EXPECT_EQ(item.data, R"(,"Temperature":"1.5")");
  }
  const Task hot = {.metric = Metric::exact_match, .setting_columns = {"temperature"}};
  EXPECT_EQ(open(weather, hot).item(0).request.options.temperature, 1.5);
  EXPECT_THAT([&] { open("question,anwser\nQ,a\n"); },
              testing::is_rejected_with("anwser looks like the answer"));
}

TEST_F(Data, TellsAListOfAnswersFromAnAnswerThatIsAList) {
  EXPECT_EQ(read("question;answer\nQ;[1, 2]\nQ;[]\n"), "0|Q|[1, 2];1|Q|[];");
  EXPECT_EQ(read("question;answers\nQ;[1, 2]\n"), "0|Q|1/2;");
  EXPECT_EQ(read("index;question;answer\n0;Q;['a', 'b']\n"), "0|Q|a/b;");
  const std::string either = "question;answer\nQ;['a', 'b']\n";
  EXPECT_THAT([&] { open(either); }, testing::is_rejected_with("--answer-format"));
  EXPECT_EQ(read(either, {.metric = Metric::exact_match, .answer_format = AnswerFormat::list}), "0|Q|a/b;");
  EXPECT_EQ(read(either, {.metric = Metric::exact_match, .answer_format = AnswerFormat::text}),
            "0|Q|['a', 'b'];");
}

TEST_F(Data, RefusesStrayQuotesThatSwallowRows) {
  for (const char* text : {"question\tanswer\n\"To be\tHamlet\nQ\ta\nIs it 12\"\tno\n",
                           "question,answer\r\nQ,\"a\r\nQ,b\r\nQ,12\"\r\n"}) {
    EXPECT_THAT([&] { open(text); },
                testing::is_rejected_with("line 2: a quote that opens here closes on line 4"));
  }
  EXPECT_EQ(read("question,answer\n\"Hello, you\nthere\",a\n\"1,2\n3\",\"b\"\n"),
            "0|Hello, you\nthere|a;1|1,2\n3|b;");
}

TEST_F(Data, TypesATablesRequestKeysAndSeedsItemsByTheirIds) {
  const Dataset dataset = open("id,prompt,Max Tokens,raw,stop,seed\na,Q,5,TRUE,7,\nb,Q,,,,\nc,Q,,,,4\n",
                               {.setting_columns = {"raw", "stop", "seed"}});
  const GenerationOptions options = dataset.item(0).request.options;
  EXPECT_TRUE(options.max_tokens == 5 && options.raw && options.stop == std::vector<std::string>{"7"});
  EXPECT_EQ(options.temperature, 0);
  EXPECT_NE(options.seed, dataset.item(1).request.options.seed);
  EXPECT_EQ(dataset.item(2).request.options.seed, 4);
  EXPECT_EQ(options.seed, open("id,prompt\nz,Q\na,Q\n", {}, "other").item(1).request.options.seed);
}

TEST_F(Data, NamesTheLineAndCauseOfAFaultEvenBeyondTheLimit) {
  const std::string good = "{\"id\": 1, \"prompt\": \"Q\", \"answer\": \"a\"}\n";
  const std::map<std::string, std::string> faults = {
      {good + "\n{\"prompt\": \"Q,\n" + good, "data line 3: not valid JSON"},
      {good + "{\"prompt\": \"Q\"\n" + good, "data line 2: not valid JSON"},
      {good + "[1]", "data line 2: expected a JSON object"},
      {good + good, "data line 2: the id 1 is also that of"},
      {good + R"({"id": 2, "prompt": "Q"})", "data line 2: has no answer"},
      {good + R"({"id": 2, "answer": "a"})", "data line 2: has no prompt"},
      {good + R"({"id": 2, "prompt": "Q", "answer": {"a": 1}})", "data line 2: answer must hold text"},
      {good + R"({"id": 2, "prompt": "Q", "answer": "a", "top_p": 7})", "data line 2: top_p must be"},
      {"[" + good + ",", "data line 2: the array never closes"},
      {"[" + good + good + "]", "data line 2: expected a comma"},
      {"question,answer\n\"a\nb\",c\nd,e,f\n", "data line 4: has 3 cells"},
      {"question,answer\nQ,a\n\"Q,a\n", "data line 3: cell 1 has a quote that never closes"},
      {"question,answer\nQ,a\nQ,caf\xE9\n", "data line 3: is not UTF-8"},
      {"question,answer,answer\nQ,a,b\n", "data line 1: two columns are named 'answer'"},
      {"index\tquestion\timage\n1\tQ\t5\n", "data line 2: image refers to the row with the index 5"},
      {"question,image\nQ,absent.png\n", "every item lacks an image"},
      {"question,answer\n", "data: holds no items"},
      {" \n", "data: holds no items"},
      {"PAR1....", "prepare-data.py"}};
  for (const auto& fault : faults) {
    EXPECT_THAT(([&] { open(fault.first, {.metric = Metric::anls, .limit = 1}); }),
                is_rejected_with(fault.second));
  }
  EXPECT_THAT([&] { open("// a note\n" + good, {}, "a.JSONL"); }, is_rejected_with("line 1: not valid JSON"));
  EXPECT_THAT([&] { open(good, {}); }, is_rejected_with("give --metric"));
  EXPECT_THAT([&] { open(good, {.metric = Metric::count}); },
              is_rejected_with("line 1: answer must be a count"));
  EXPECT_THAT([&] { open(good, {.answer_column = "gold"}); },
              is_rejected_with("no column 'gold'; it has: answer, id"));
  EXPECT_THAT([&] { open(good, {.prompt_template = "{a"}); }, is_rejected_with("the brace at character 1"));
  EXPECT_THAT([&] { open(good, {.group_by = {"kind"}}); }, is_rejected_with("has no column 'kind'"));
}

}  // namespace
}  // namespace shoal::eval
