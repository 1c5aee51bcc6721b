#pragma once

#include <mutex>
#include <vector>

#include "response.h"

namespace neso {

// An instance's calls of its backend, one at a time, and the events that they leave for Go.
class Execution {
 public:
  explicit Execution(TRITONBACKEND_ModelInstance& instance) : instance_(instance) {}

  // The one that this thread is within, or null.
  static Execution* current();
  TRITONBACKEND_ModelInstance& instance() const { return instance_; }
  // The most requests that Go has passed at once, which the model is thus known to take.
  size_t largest_batch() const { return largest_batch_; }

  const neso_outcome* execute(const neso_request* requests, uint64_t count) noexcept;
  // Executes the requests that a backend's own thread has rescheduled.
  void resume() noexcept;
  // Frees the responses of the last execution.
  void forget_outcome() noexcept { backing_.clear(); }

  // Keeps an event for the outcome if it can, and otherwise delivers it. `backing` has what the
  // event points to. `instance` is only compared, as a late release may outlast the model.
  static void post(const TRITONBACKEND_ModelInstance* instance, const neso_event& event,
                   OwnedResponse backing) noexcept;
  // Takes times of the steady clock. Several reports make one span.
  void computed(uint64_t start, uint64_t end);

 private:
  void run_batch() noexcept;
  void run_rescheduled() noexcept;

  TRITONBACKEND_ModelInstance& instance_;
  std::mutex turn_;  // guards the rest, and is held while the backend executes
  std::vector<TRITONBACKEND_Request*> batch_;
  std::vector<TRITONBACKEND_Request*> argument_;  // a copy, since backends write to theirs
  size_t largest_batch_ = 0;
  bool gathering_ = false;
  std::vector<neso_event> events_;
  std::vector<OwnedResponse> backing_;
  uint64_t began_ = 0;
  neso_outcome outcome_{};
};

}  // namespace neso
