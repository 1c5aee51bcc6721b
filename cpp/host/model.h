#pragma once

#include <atomic>

#include "backend.h"

struct TRITONBACKEND_Model {
  TRITONBACKEND_Backend backend;
  TRITONSERVER_Server server;
  std::string name;
  std::string directory;
  uint64_t version = 0;
  bool auto_complete = false;
  void* state = nullptr;
};

struct neso_model : TRITONBACKEND_Model {
  ~neso_model();

  // A backend's threads may hold requests, which point to these, until the model is finalized.
  std::atomic<neso_instance*> closed_instances{nullptr};
};
