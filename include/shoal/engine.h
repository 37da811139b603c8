#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "shoal/error.h"
#include "shoal/options.h"
#include "shoal/request.h"

namespace shoal {

// A model that is loaded on all ranks of a job, as rank 0 sees it. One thread at a time may use it.
class Engine {
 public:
  using TextCallback = std::function<void(std::string_view)>;

  // Every rank calls this. It loads the model, and runs `program` on rank 0 alone, on another thread, while
  // all ranks compute for it.
  //
  // It returns the exit code that `shoal` would give, and has logged the cause of any but 0. What `program`
  // throws comes out on rank 0 once the job has ended, and the other ranks return 1. A lost rank ends the
  // process with code 75.
  //
  // It starts and ends MPI, unless the caller has started that with MPI_THREAD_MULTIPLE. Only then can a
  // launched process call it more than once.
  static int run(const EngineOptions& options, const std::function<void(Engine&)>& program);

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // A request that cannot run gets a result with an `error`. `on_text` gets the text as it grows.
  virtual Result generate(const Request& request, const TextCallback& on_text) = 0;
  Result generate(const Request& request) { return generate(request, nullptr); }
  // Runs the requests batched, and returns their results in order. Throws an Interruption after SIGUSR1.
  virtual std::vector<Result> generate_all(const std::vector<Request>& requests) = 0;

 protected:
  Engine() = default;
  ~Engine() = default;
};

}  // namespace shoal
