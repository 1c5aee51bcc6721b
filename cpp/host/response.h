#pragma once

#include "arena.h"
#include "buffer.h"

struct TRITONBACKEND_Output {
  neso::Error* allocate(void** buffer, uint64_t size, TRITONSERVER_MemoryType* memory_type,
                        int64_t* device) noexcept;

  neso::Arena* arena;
  neso_tensor tensor;                        // its buffer is the one in `attributes`
  TRITONSERVER_BufferAttributes attributes;  // no data until it is allocated
  TRITONBACKEND_Output* next;
};

namespace neso {

// Tensors that a backend makes. Go's memory is given back, unless it has been handed over.
struct Outputs : List<TRITONBACKEND_Output> {
  Outputs() {}
  ~Outputs();

  // `output` is from this arena.
  Error* declare(TRITONBACKEND_Output* output, const char* name, TRITONSERVER_DataType type,
                 const int64_t* shape, uint32_t rank);
  TRITONBACKEND_Output* find(neso_text name) const;

  Arena arena;
};

struct ResponseParameter {
  neso_parameter value;
  ResponseParameter* next;
};

}  // namespace neso

struct TRITONBACKEND_Response {
  bool empty() const { return !error && outputs.size == 0 && parameters.size == 0; }
  // Hands the tensors over. The event points into the response.
  neso_event describe(uint64_t handle);

  TRITONBACKEND_ResponseFactory* factory = nullptr;  // retained until it is sent or deleted
  neso::Outputs outputs;
  neso::List<neso::ResponseParameter> parameters;
  neso::OwnedError error;
  std::unique_ptr<neso::Outputs> states;  // of TRITONBACKEND_State, in a final response
};

struct TRITONBACKEND_State : TRITONBACKEND_Output {
  neso::Outputs* all;  // of its request
  bool updated;
};

namespace neso {

using OwnedResponse = std::unique_ptr<TRITONBACKEND_Response>;

}  // namespace neso
