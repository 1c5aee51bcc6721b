// Requests that a backend makes to other models: business logic.
#pragma once

#include <atomic>

#include "buffer.h"
#include "parameter.h"

struct TRITONSERVER_ResponseAllocator {
  TRITONSERVER_ResponseAllocatorAllocFn_t allocate;
  TRITONSERVER_ResponseAllocatorReleaseFn_t release;
  TRITONSERVER_ResponseAllocatorStartFn_t start;
  TRITONSERVER_ResponseAllocatorBufferAttributesFn_t describe;
};

namespace neso {

// Where the responses to a call go.
struct Recipient {
  TRITONSERVER_ResponseAllocator* allocator;
  void* allocator_argument;
  TRITONSERVER_InferenceResponseCompleteFn_t respond;
  void* argument;
};

struct CallInput {
  std::string name;
  TRITONSERVER_DataType type;
  std::vector<int64_t> shape;
  std::vector<neso_buffer> pieces;  // borrowed
};

struct CallParameter {
  std::string key;
  uint64_t type;
  uint64_t bits;
  std::string text;
};

// Copies the event's outputs into the recipient's memory. A failure becomes the response's error.
TRITONSERVER_InferenceResponse* make_response(const TRITONSERVER_InferenceRequest& request,
                                              const neso_event& event, int64_t version);

}  // namespace neso

// From TRITONSERVER_ServerInferAsync until its release, it is the library's and does not change.
struct TRITONSERVER_InferenceRequest {
  std::string model;
  int64_t version = -1;
  std::string id;
  uint32_t flags = 0;
  uint64_t sequence_number = 0;
  std::string sequence_text;
  uint64_t priority = 0;
  uint64_t timeout_microseconds = 0;
  std::vector<neso::CallInput> inputs;
  std::vector<std::string> outputs;
  std::vector<neso::CallParameter> parameters;

  neso::Recipient recipient{};
  TRITONSERVER_InferenceRequestReleaseFn_t release = nullptr;
  void* release_argument = nullptr;

  std::atomic<uint64_t> call{0};  // the handle of its latest
  std::atomic<bool> in_flight{false};
  std::atomic<bool> cancelled{false};
};
