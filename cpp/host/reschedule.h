#pragma once

#include <condition_variable>
#include <thread>

#include "execution.h"

namespace neso {

// The requests of an iterative sequence that a backend has released to be executed again. Those
// that it releases while it executes run before that execution ends. For the others there is a
// thread, which starts when the first one comes.
class Rescheduler {
 public:
  Rescheduler(Execution& execution, const neso_tensor* not_starting);

  // Takes the backend's hold on the request, unless it fails.
  Error* add(TRITONBACKEND_Request* request);
  // Fills an empty batch, and reports whether any request was waiting.
  bool take(std::vector<TRITONBACKEND_Request*>& batch);
  // Must come before the destructor.
  void stop();

 private:
  void watch();

  Execution& execution_;
  Arena arena_;
  neso_tensor not_starting_{};

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  std::vector<TRITONBACKEND_Request*> waiting_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace neso
