#pragma once

#include <atomic>
#include <mutex>

#include "response.h"

// The way back to a request's caller. It is the base of the request, so a factory costs no
// allocation, and both live for as long as the backend holds the request, a factory or a response.
//
// Go gets exactly one final event, whatever the backend does, and for a model that is not
// decoupled no other response.
struct TRITONBACKEND_ResponseFactory {
  void retain() { holds_.fetch_add(1, std::memory_order_relaxed); }
  // The last one ends the request, if the backend has not.
  void drop() noexcept;

  // The response may be null.
  neso::Error* send(neso::OwnedResponse response, bool final) noexcept;
  // Ends the request with an error, and reports whether it had not ended already.
  bool abort(const neso::Error& error) noexcept;
  bool finished() const { return finished_.load(); }
  bool cancelled();
  // Reports whether the server takes the output. Backends may send more than is asked for.
  virtual bool wants(neso_text output) const = 0;

  const uint64_t handle;
  // It lasts as long as its model. Letting go of a request that has ended does not follow it.
  TRITONBACKEND_ModelInstance* const instance;
  std::atomic<uint64_t> reports{0};  // of response statistics
  // Of TRITONBACKEND_State. They are the backend's until it releases the request.
  std::unique_ptr<neso::Outputs> states;

 protected:
  TRITONBACKEND_ResponseFactory(TRITONBACKEND_ModelInstance& instance, uint64_t handle);
  virtual ~TRITONBACKEND_ResponseFactory() = default;
  // Says that the states can no longer change.
  void settle_states() noexcept;

 private:
  neso::OwnedResponse only_response(neso::OwnedResponse response);
  void pass_on(neso::OwnedResponse response, bool final);

  const bool decoupled_;
  const bool stateful_;
  std::atomic<uint32_t> holds_{1};
  std::atomic<bool> finished_{false};  // the backend has sent its final flag
  std::atomic<bool> cancelled_{false};

  std::mutex sending_;  // keeps responses in order, and guards the rest
  bool settled_ = false;
  // Waits for the final flag, or with that flag for the states to settle.
  neso::OwnedResponse held_;
};
