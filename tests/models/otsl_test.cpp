#include "models/paddleocr_vl/otsl.h"

#include <gmock/gmock.h>

namespace shoal::testing {
namespace {

TEST(Otsl, JoinsCellsInHtml) {
  EXPECT_EQ(paddleocr_vl::otsl_to_html("<fcel>A<lcel><nl><fcel>1<ecel><nl>"),
            R"(<table><tr><td colspan="2">A</td></tr><tr><td>1</td><td></td></tr></table>)");
  EXPECT_EQ(paddleocr_vl::otsl_to_html("<fcel>A<lcel><fcel>B<nl><ucel><xcel><fcel>C<nl>"),
            R"(<table><tr><td rowspan="2" colspan="2">A</td><td>B</td></tr><tr><td>C</td></tr></table>)");
}

TEST(Otsl, EvensRaggedRowsWithoutLosingText) {
  EXPECT_EQ(paddleocr_vl::otsl_to_markdown("<fcel>a<ecel><ecel><nl><fcel>b<nl><fcel>c"),
            "| a |\n| --- |\n| b |\n| c |");
  EXPECT_EQ(paddleocr_vl::otsl_to_markdown("<fcel>a<nl><ecel><fcel>b<nl><fcel>c<nl>"),
            "| a |  |\n| --- | --- |\n|  | b |\n| c |  |");
}

TEST(Otsl, KeepsTextAsText) {
  EXPECT_EQ(paddleocr_vl::otsl_to_html("<fcel> <b>&é <nl>"),
            "<table><tr><td>&lt;b&gt;&amp;é</td></tr></table>");
  EXPECT_EQ(paddleocr_vl::otsl_to_markdown("<fcel>a|b\n<i>*<nl>"), "| a\\|b<br>\\<i\\>\\* |\n| --- |");
}

TEST(Otsl, FindsNoTableInPlainText) {
  for (const char* text : {"", "a < b", "<nl>"}) EXPECT_EQ(paddleocr_vl::otsl_to_html(text), std::nullopt);
}

}  // namespace
}  // namespace shoal::testing
