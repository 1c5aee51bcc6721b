#pragma once

#include <vector>

#include "arena.h"
#include "go.h"

struct TRITONSERVER_Parameter {
  neso::Arena arena;
  neso_parameter value;
};

namespace neso {

// `value` points to the type's C value. The result borrows the key and a string.
neso_parameter parameter_of(const char* key, TRITONSERVER_ParameterType type, const void* value);
// The result borrows from the parameters.
std::vector<neso_parameter> values_of(const TRITONSERVER_Parameter** parameters, uint64_t count);

// Parameters that came from Go, for a backend to read.
class Parameters {
 public:
  void assign(Arena& arena, const neso_parameter* parameters, uint64_t count);
  uint32_t size() const { return size_; }
  Error* get(uint32_t index, const char** key, TRITONSERVER_ParameterType* type,
             const void** value) const;

 private:
  neso_parameter* all_ = nullptr;
  uint32_t size_ = 0;
};

}  // namespace neso
