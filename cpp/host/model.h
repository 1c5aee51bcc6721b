#pragma once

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

struct neso_model : TRITONBACKEND_Model {};
