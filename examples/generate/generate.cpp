// Streams a completion, on any number of ranks: mpirun -np 2 generate MODEL PROMPT [IMAGE...]

#include <shoal/engine.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: generate MODEL PROMPT [IMAGE...]\n";
    return 2;
  }
  const shoal::Request request = {
      .prompt = argv[2], .images = {argv + 3, argv + argc}, .options = {.max_tokens = 48, .temperature = 0}};
  shoal::Result result;
  const int exit_code = shoal::Engine::run({.model = argv[1]}, [&](shoal::Engine& engine) {
    result = engine.generate(request, [](std::string_view text) { std::cout << text << std::flush; });
    std::cout << result.error.value_or("") << '\n';
  });
  return result.error ? 1 : exit_code;
}
