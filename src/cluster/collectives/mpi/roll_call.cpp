#include "cluster/collectives/mpi/roll_call.h"

#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>

#if __has_include(<pmix.h>)
#include <pmix.h>
#endif

namespace shoal {

int launched_rank() {
  for (const char* name : {"PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name)) return static_cast<int>(std::strtol(rank, nullptr, 10));
  }
  return 0;
}

#if __has_include(<pmix.h>)

namespace {

constexpr pmix_key_t kSignedIn = "shoal.waiting";

// From the copy of PMIx that MPI has loaded. Linking one could bring in another than the site's.
template <typename Function>
Function* find_function(const char* name) {
  void* library = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

bool has_started() {
  auto* const is_initialized = find_function<decltype(PMIx_Initialized)>("PMIx_Initialized");
  return is_initialized != nullptr && is_initialized() != 0 && std::getenv("PMIX_NAMESPACE") != nullptr;
}

pmix_proc_t process_of(pmix_rank_t rank) {
  pmix_proc_t process = {.rank = rank};
  const char* job = std::getenv("PMIX_NAMESPACE");
  std::strncpy(process.nspace, job != nullptr ? job : "", PMIX_MAX_NSLEN);
  return process;
}

// Of what the launcher has told every rank. The value is not freed, as the process is about to end.
const pmix_value_t* look_up(pmix_rank_t rank, const char* name, pmix_data_type_t type) {
  const pmix_proc_t process = process_of(rank);
  pmix_key_t key = {};  // NOLINT(modernize-avoid-c-arrays)
  std::strncpy(key, name, PMIX_MAX_KEYLEN);
  pmix_value_t* value = nullptr;
  const pmix_status_t status =
      find_function<decltype(PMIx_Get)>("PMIx_Get")(&process, key, nullptr, 0, &value);
  return status == PMIX_SUCCESS && value != nullptr && value->type == type ? value : nullptr;
}

struct Question {
  pmix_proc_t process = {};
  std::atomic<bool> has_signed_in = false;
};

void note_answer(pmix_status_t status, pmix_value_t* /*value*/, void* question) {
  static_cast<Question*>(question)->has_signed_in = status == PMIX_SUCCESS;
}

}  // namespace

bool sign_in() {
  if (!has_started()) return false;
  pmix_value_t value = {.type = PMIX_BOOL, .data = {.flag = true}};
  return find_function<decltype(PMIx_Put)>("PMIx_Put")(PMIX_GLOBAL, kSignedIn, &value) == PMIX_SUCCESS &&
         find_function<decltype(PMIx_Commit)>("PMIx_Commit")() == PMIX_SUCCESS;
}

std::optional<std::vector<RankOnHost>> find_absent_ranks() {
  const pmix_value_t* size =
      has_started() ? look_up(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32) : nullptr;
  if (size == nullptr) return std::nullopt;
  // Answers may come at any later time.
  static auto& questions = *new std::vector<Question>(size->data.uint32);
  for (pmix_rank_t rank = 0; rank < questions.size(); ++rank) {
    questions[rank].process = process_of(rank);
    find_function<decltype(PMIx_Get_nb)>("PMIx_Get_nb")(&questions[rank].process, kSignedIn, nullptr, 0,
                                                        note_answer, &questions[rank]);
  }
  std::this_thread::sleep_for(std::chrono::seconds(2));

  std::vector<RankOnHost> absent;
  for (int rank = 0; rank < std::ssize(questions); ++rank) {
    if (questions[rank].has_signed_in || rank == launched_rank()) continue;
    const pmix_value_t* host = look_up(rank, PMIX_HOSTNAME, PMIX_STRING);
    absent.push_back({rank, host != nullptr ? host->data.string : "an unknown host"});
  }
  return absent;
}

#else

bool sign_in() { return false; }
std::optional<std::vector<RankOnHost>> find_absent_ranks() { return std::nullopt; }

#endif

}  // namespace shoal
