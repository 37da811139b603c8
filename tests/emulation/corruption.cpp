#include "emulation/corruption.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <regex>
#include <span>
#include <vector>

#include "emulation/machine.h"
#include "emulation/memory.h"

namespace shoal::emulation {
namespace {

struct WrittenPage {
  std::span<uint32_t> words;
  std::vector<uint32_t> before;
};

std::deque<WrittenPage> written_pages;

// The signal comes from a plain store of the kernel, so allocating is safe.
void note_first_write(int /*signal*/, siginfo_t* cause, void* /*context*/) {
  require(is_on_gpu(cause->si_addr, 1), "a kernel leaves the GPU's memory");
  const size_t page_bytes = sysconf(_SC_PAGESIZE);
  std::byte* page =
      static_cast<std::byte*>(cause->si_addr) - (reinterpret_cast<uintptr_t>(cause->si_addr) % page_bytes);
  const std::span words(reinterpret_cast<uint32_t*>(page), page_bytes / sizeof(uint32_t));
  written_pages.push_back({words, {words.begin(), words.end()}});
  mprotect(page, page_bytes, PROT_READ | PROT_WRITE);
}

}  // namespace

bool is_named_by(std::string_view variable, const std::string& name) {
  const std::string pattern = setting(variable);
  return !pattern.empty() && std::regex_search(name, std::regex(pattern));
}

void run_and_corrupt(const std::function<void()>& work) {
  struct sigaction noting = {};
  noting.sa_sigaction = note_first_write;
  noting.sa_flags = SA_SIGINFO;
  struct sigaction usual = {};
  sigaction(SIGSEGV, &noting, &usual);
  protect_gpu_memory(PROT_READ);
  work();
  protect_gpu_memory(PROT_READ | PROT_WRITE);
  sigaction(SIGSEGV, &usual, nullptr);

  for (const auto& [words, before] : written_pages) {
    const auto last = std::mismatch(words.rbegin(), words.rend(), before.rbegin()).first;
    if (last != words.rend() && is_on_gpu(&*last, sizeof(uint32_t))) *last ^= uint32_t{1} << 30;
  }
  written_pages.clear();
}

}  // namespace shoal::emulation
