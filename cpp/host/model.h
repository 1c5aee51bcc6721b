#pragma once

#include <atomic>

#include "backend.h"

namespace neso {

// Bytes, by TRITONSERVER_MemoryType.
using Usage = std::atomic<uint64_t>[TRITONSERVER_MEMORY_GPU + 1];

}  // namespace neso

struct TRITONBACKEND_Model {
  // Replaces one part's share of `total_usage`: the model's own, or an instance's.
  void account(neso::Usage& share, TRITONSERVER_BufferAttributes** usage, uint32_t count);

  TRITONBACKEND_Backend backend;
  TRITONSERVER_Server server;
  std::string name;
  std::string directory;
  uint64_t version = 0;
  bool auto_complete = false;
  void* state = nullptr;
  neso::Usage own_usage{};
  neso::Usage total_usage{};
};

struct neso_model : TRITONBACKEND_Model {};
