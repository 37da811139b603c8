#include <unistd.h>

#include <filesystem>
#include <span>

#include "apps/cli/commands.h"
#include "base/error.h"
#include "base/file.h"
#include "cluster/launch_environment.h"

namespace shoal::cli {
namespace {

// As `vllm serve` starts its own workers: if the layout needs several ranks and no launcher has started them,
// this replaces the process with shoal-run.
void start_ranks(const EngineOptions& engine, std::span<char*> arguments) {
  const int64_t ranks = int64_t{engine.tp.value_or(1)} * engine.pp.value_or(1) * engine.dp.value_or(1);
  if (ranks == 1 || is_started_by_launcher()) return;
  const Path program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> start = {program.parent_path() / "shoal-run", "--shoal", program, "-n",
                                    std::to_string(ranks)};
  std::vector<char*> words;
  words.reserve(start.size() + arguments.size() + 1);
  for (std::string& word : start) words.push_back(word.data());
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.push_back(nullptr);
  execv(words.front(), words.data());
  fail("cannot start {} ranks: {}: {}; start them with mpirun or srun", ranks, start.front(),
       system_error_text());
}

}  // namespace

int ShowText::run(Job& job) const {
  job.on_rank_zero([&] { File::standard_output().write(text); });
  return 0;
}

}  // namespace shoal::cli

int main(int argc, char** argv) {
  // The flags say how to start the job, but only the job can report a bad one just once.
  shoal::cli::Invocation invocation;
  std::exception_ptr bad_usage;
  try {
    invocation = shoal::cli::parse_arguments(argc, argv);
    if (const auto* serve = std::get_if<shoal::cli::Serve>(&invocation.command)) {
      shoal::cli::start_ranks(serve->engine, {argv + 1, argv + argc});
    } else if (const auto* chat = std::get_if<shoal::cli::Chat>(&invocation.command)) {
      shoal::cli::start_ranks(chat->engine, {argv + 1, argv + argc});
    }
  } catch (...) {
    bad_usage = std::current_exception();
  }
  return shoal::Job::run(
      [&](shoal::Job& job) {
        job.together([&] {
          if (bad_usage) std::rethrow_exception(bad_usage);
        });
        return std::visit([&](const auto& chosen) { return chosen.run(job); }, invocation.command);
      },
      invocation.job);
}
