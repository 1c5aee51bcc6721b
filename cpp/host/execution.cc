#include "execution.h"

#include <time.h>

#include "instance.h"
#include "request.h"

namespace neso {
namespace {

thread_local Execution* current_execution = nullptr;

uint64_t steady_nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

// Ends a request that there was no memory to make.
void refuse(const TRITONBACKEND_ModelInstance& instance, const neso_request& request,
            Error* error) {
  OwnedResponse response(new TRITONBACKEND_Response);
  response->error.reset(error);
  neso_event event = response->describe(request.handle);
  event.flags |= NESO_FINAL | (borrows(request) ? NESO_RELEASED : 0);
  Execution::post(&instance, event, std::move(response));
}

}  // namespace

Execution* Execution::current() { return current_execution; }

const neso_outcome* Execution::execute(const neso_request* requests, uint64_t count) noexcept {
  const std::lock_guard lock(turn_);
  current_execution = this;
  // Responses that wait for the end of an execution would wait for all of an iterative one's
  // rounds.
  gathering_ = !instance_.decoupled && !instance_.rescheduler;
  events_.clear();
  backing_.clear();
  outcome_ = {};
  began_ = steady_nanoseconds();
  if (count > largest_batch_) largest_batch_ = count;

  for (uint64_t i = 0; i < count; i++) {
    try {
      batch_.reserve(count);
      batch_.push_back(new TRITONBACKEND_Request(instance_, requests[i]));
    } catch (...) {
      refuse(instance_, requests[i], caught());
    }
  }
  run_batch();
  run_rescheduled();

  gathering_ = false;
  current_execution = nullptr;
  outcome_.events = events_.data();
  outcome_.event_count = events_.size();
  return &outcome_;
}

void Execution::resume() noexcept {
  const std::lock_guard lock(turn_);
  current_execution = this;
  began_ = 0;  // Go may be reading the outcome
  run_rescheduled();
  current_execution = nullptr;
}

void Execution::run_batch() noexcept {
  if (batch_.empty()) return;
  // A backend may fail after it has released some of the requests, so they are kept until it
  // returns.
  for (TRITONBACKEND_Request* request : batch_) request->retain();
  argument_ = batch_;
  const auto count = static_cast<uint32_t>(batch_.size());
  OwnedError error(
      invoke(instance_.model.backend.hooks.execute, &instance_, argument_.data(), count));
  bool told = false;
  for (TRITONBACKEND_Request* request : batch_) {
    if (error) told |= request->take_back(*error);
    request->drop();
  }
  batch_.clear();
  if (!told) report("the backend failed after it had answered its requests", error.release());
}

void Execution::run_rescheduled() noexcept {
  while (instance_.rescheduler && instance_.rescheduler->take(batch_)) run_batch();
}

void Execution::post(const TRITONBACKEND_ModelInstance* instance, const neso_event& event,
                     OwnedResponse backing) noexcept {
  Execution* execution = current_execution;
  if (!execution || &execution->instance_ != instance || !execution->gathering_) {
    go.deliver(&event, 1);
    return;
  }
  execution->events_.push_back(event);
  if (backing) execution->backing_.push_back(std::move(backing));
}

void Execution::computed(uint64_t start, uint64_t end) {
  // Backends pass zeros for what they did not time.
  if (began_ == 0 || start < began_ || end < start) return;
  if (outcome_.compute_end == 0 || start - began_ < outcome_.compute_start)
    outcome_.compute_start = start - began_;
  if (end - began_ > outcome_.compute_end) outcome_.compute_end = end - began_;
}

}  // namespace neso

const neso_outcome* neso_execute(neso_instance* instance, const neso_request* requests,
                                 uint64_t count) {
  return instance->execution.execute(requests, count);
}
