#include <exception>

#include "cli/commands.h"
#include "core/file.h"
#include "core/log.h"

namespace shoal::cli {

int ShowText::run(Job& job) const {
  job.on_rank_zero([&] { File::standard_output().write(text); });
  return 0;
}

namespace {

int run(Job& job, int argc, char** argv) {
  try {
    Command command;
    job.together([&] { command = parse_arguments(argc, argv); });
    return std::visit([&](const auto& chosen) { return chosen.run(job); }, command);
  } catch (const std::exception& error) {
    return job.give_up(error);
  }
}

}  // namespace
}  // namespace shoal::cli

int main(int argc, char** argv) {
  try {
    shoal::Job job;
    return shoal::cli::run(job, argc, argv);
  } catch (const std::exception& error) {
    shoal::log_line(shoal::LogLevel::error, error.what());
    return shoal::kExitBadInput;
  }
}
