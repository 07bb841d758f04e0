#include "tools/layer_table.h"

#include "tests/support.h"

namespace haloconv {
namespace {

TEST(LayerTable, ReadsTablesAsPeopleSaveThem) {
  const std::string path = testing::TempDir() + "/table";
  for (const char* text : {
           "name\tn\tcin\tcout\tinput\tkernel\tpad\nstem\t2\t3\t8\t9x7\t3\t1x0:1\n",
           "Layers\r\n\r\nName;N;Cin;Cout;Input;Kernel;Pad;\r\n\"stem\"; 2 "
           ";3;8;9×7;3x3;1X0:1;\r\n;;;\r\n",
           "# a comment\nkernel  input name cout cin n pad\n3 9x7 stem 8 3 2 1x0:1",
           "name,n,cin,cout,input,kernel,pad\rstem,2,3,8,\"9,7\",3,1x0:1\r",
       }) {
    Must(ReplaceTextFile(path, text));
    const std::vector<Layer> layers = Must(ParseLayerTable(Must(ReadTextFile(path))));
    ASSERT_EQ(layers.size(), 1) << text;
    EXPECT_EQ(layers[0].name, "stem");
    EXPECT_EQ(layers[0].input, Dims({2, 3, 9, 7}));
    EXPECT_EQ(layers[0].weight, Dims({8, 3, 3, 3}));
    EXPECT_EQ(layers[0].arguments.padding, Dims({1, 0}));
    EXPECT_EQ(layers[0].arguments.padding_after, Dims({1, 1}));
  }
}

TEST(LayerTable, NamesTheLineAndTheCause) {
  const auto row = [](std::string_view text) {
    return ParseLayerTable(absl::StrCat("n cin cout input kernel groups\n", text));
  };
  EXPECT_THAT(row("1 4 4 8x8.5 3 1"), FailsWith("line 2: input: '8x8.5'"));
  EXPECT_THAT(row("1 4 4 8x8 3"), FailsWith("groups is empty"));
  EXPECT_THAT(row("1 4 4 8x8 3 1 1"), FailsWith("7 cells"));
  EXPECT_THAT(row("1 4 4 8x8 3 0"), FailsWith("groups must be at least 1"));
  EXPECT_THAT(row("1 4 4 8x8 3x3x3 1"), FailsWith("kernel must have one size or 2"));
  EXPECT_THAT(row(""), FailsWith("no layers"));
  EXPECT_THAT(ParseLayerTable("n cin cout input kernel strides"),
              FailsWith("unknown column 'strides'"));
  EXPECT_THAT(ParseLayerTable("n cin input kernel"), FailsWith("'cout' is missing"));
}

}  // namespace
}  // namespace haloconv
