#include "apps/cli/commands.h"
#include "base/file.h"

namespace shoal::cli {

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
      serve->start_ranks({argv + 1, argv + argc});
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
