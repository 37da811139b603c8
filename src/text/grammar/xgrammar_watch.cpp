#include "text/grammar/xgrammar_watch.h"

#include <ctime>

#include "base/error.h"

namespace shoal {
namespace {

thread_local XGrammarWatch* current_watch = nullptr;

double thread_cpu_seconds() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

}  // namespace

XGrammarWatch::XGrammarWatch(double cpu_seconds) : cpu_seconds_(cpu_seconds) { current_watch = this; }

XGrammarWatch::~XGrammarWatch() { current_watch = nullptr; }

// The watch itself lies on the stack, above XGrammar's frames.
void XGrammarWatch::note_step() {
  constexpr intptr_t kMaxStackBytes = 1 << 20;  // half of what a thread has under `ulimit -s unlimited`
  constexpr int64_t kStepsPerReading = 1 << 12;
  if (reinterpret_cast<intptr_t>(this) - reinterpret_cast<intptr_t>(__builtin_frame_address(0)) >
      kMaxStackBytes) {
    fail("the grammar is too large: its rules are nested too deeply");
  }
  if (++steps_ % kStepsPerReading != 0) return;
  const double now = thread_cpu_seconds();
  if (!start_) start_ = now;
  if (now - *start_ > cpu_seconds_) fail("the grammar is too large: it takes more than {} s", cpu_seconds_);
}

}  // namespace shoal

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): XGrammar calls these by name
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (shoal::current_watch != nullptr) shoal::current_watch->note_warning(message);
}

void NoteStep() {
  if (shoal::current_watch != nullptr) shoal::current_watch->note_step();
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
