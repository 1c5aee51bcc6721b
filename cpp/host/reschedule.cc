#include "reschedule.h"

#include <algorithm>

#include "request.h"

namespace neso {

Rescheduler::Rescheduler(Execution& execution, const neso_tensor* not_starting)
    : execution_(execution) {
  if (!not_starting) return;
  not_starting_ = arena_.copy(*not_starting);
  not_starting_.buffer.data = arena_.copy(not_starting->buffer.data, not_starting->buffer.size);
}

Error* Rescheduler::add(TRITONBACKEND_Request* request) {
  const std::lock_guard lock(mutex_);
  if (stopped_)
    return fail(TRITONSERVER_ERROR_UNAVAILABLE,
                "the request cannot be rescheduled, as its instance is closing");
  if (Execution::current() != &execution_ && !thread_.joinable())
    thread_ = std::thread(&Rescheduler::watch, this);
  waiting_.push_back(request);
  request->retain();  // if the execution goes on to fail, that releases the request
  changed_.notify_one();
  return nullptr;
}

bool Rescheduler::take(std::vector<TRITONBACKEND_Request*>& batch) {
  std::vector<TRITONBACKEND_Request*> taken;
  {
    const std::lock_guard lock(mutex_);
    // What several batches left may be too much for one.
    const size_t count = std::min(waiting_.size(), execution_.largest_batch());
    taken.assign(waiting_.begin(), waiting_.begin() + count);
    waiting_.erase(waiting_.begin(), waiting_.begin() + count);
  }
  for (TRITONBACKEND_Request* request : taken) {
    if (request->finished() || request->cancelled()) {
      request->take_back(
          *OwnedError(fail(TRITONSERVER_ERROR_CANCELLED, "the request was cancelled")));
    } else {
      request->continue_sequence(not_starting_);
      batch.push_back(request);
    }
    request->drop();
  }
  return !taken.empty();
}

void Rescheduler::watch() {
  std::unique_lock lock(mutex_);
  for (;;) {
    while (waiting_.empty() && !stopped_) changed_.wait(lock);
    if (waiting_.empty()) return;
    lock.unlock();
    execution_.resume();
    lock.lock();
  }
}

void Rescheduler::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

}  // namespace neso
