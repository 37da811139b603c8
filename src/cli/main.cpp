#include "cli/commands.h"
#include "core/file.h"

namespace shoal::cli {

int ShowText::run(Job& job) const {
  job.on_rank_zero([&] { File::standard_output().write(text); });
  return 0;
}

}  // namespace shoal::cli

int main(int argc, char** argv) {
  return shoal::Job::run([&](shoal::Job& job) {
    shoal::cli::Command command;
    job.together([&] { command = shoal::cli::parse_arguments(argc, argv); });
    return std::visit([&](const auto& chosen) { return chosen.run(job); }, command);
  });
}
