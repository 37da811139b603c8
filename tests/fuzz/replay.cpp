// Runs a target on a folder of seeds. Those named bad-* must be rejected, and the others accepted.

#include <iostream>

#include "fuzz/target.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  int seeds = 0;
  int wrong = 0;
  for (const shoal::Path& seed : std::filesystem::directory_iterator(argv[1])) {
    ++seeds;
    const bool is_bad = seed.filename().string().starts_with("bad-");
    if (shoal::fuzzing::accepts(shoal::read_file(seed)) != is_bad) continue;
    std::cerr << seed << (is_bad ? " was accepted\n" : " was rejected\n");
    ++wrong;
  }
  return seeds > 0 && wrong == 0 ? 0 : 1;
}
