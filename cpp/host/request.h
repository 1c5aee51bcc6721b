#pragma once

#include "factory.h"
#include "parameter.h"
#include "trace.h"

struct TRITONBACKEND_Input {
  neso_tensor tensor;  // its buffer is the one in `attributes`
  TRITONSERVER_BufferAttributes attributes;
};

struct TRITONBACKEND_Request final : TRITONBACKEND_ResponseFactory {
  // The backend has the first hold.
  TRITONBACKEND_Request(TRITONBACKEND_ModelInstance& instance, const neso_request& from);

  // Gives up the backend's hold, and reports whether it still had it.
  bool release() noexcept;
  // Does whichever of answering and releasing the backend has not, and reports whether the
  // caller gets the error.
  bool take_back(const neso::Error& error) noexcept;
  // Makes it the next of its sequence, with the states that it has updated. `not_starting` may have
  // no name.
  void continue_sequence(const neso_tensor& not_starting);
  TRITONBACKEND_Input* find_input(neso_text name) const;
  bool wants(neso_text output) const override;

  neso::Arena arena;
  neso_text id;
  TRITONBACKEND_Input* inputs;
  const neso_text* outputs;
  uint32_t input_count;
  uint32_t output_count;
  neso::Parameters parameters;
  uint32_t flags;
  uint64_t sequence_number;
  neso_text sequence_text;
  uint64_t timeout_microseconds;
  std::unique_ptr<TRITONSERVER_InferenceTrace> trace;

 private:
  void list_outputs(const neso_request& from);

  const bool borrows_;
  std::atomic<bool> released_{false};
};

namespace neso {

// Reports whether Go keeps any of the request's inputs alive, and so must hear of its release.
bool borrows(const neso_request& request);

}  // namespace neso
