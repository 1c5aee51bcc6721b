#pragma once

#include <vector>

#include "arena.h"
#include "buffer.h"

struct TRITONBACKEND_BackendAttribute {
  neso::Arena arena;
  std::vector<neso_group> groups;
  neso_attributes said{};
};

// A backend's library, opened and initialized.
struct TRITONBACKEND_Backend {
  // After an error it is closed.
  neso::Error* open(const neso_model_spec& spec);
  neso::Error* close();

  std::string name;
  std::string directory;
  TRITONSERVER_Message config;
  TRITONBACKEND_BackendAttribute attributes;
  TRITONBACKEND_MemoryManager memory;
  void* state = nullptr;

  // All but `execute` may be null.
  struct {
    neso::Error* (*initialize)(TRITONBACKEND_Backend*);
    neso::Error* (*finalize)(TRITONBACKEND_Backend*);
    neso::Error* (*get_attributes)(TRITONBACKEND_Backend*, TRITONBACKEND_BackendAttribute*);
    neso::Error* (*model_initialize)(TRITONBACKEND_Model*);
    neso::Error* (*model_finalize)(TRITONBACKEND_Model*);
    neso::Error* (*instance_initialize)(TRITONBACKEND_ModelInstance*);
    neso::Error* (*instance_finalize)(TRITONBACKEND_ModelInstance*);
    neso::Error* (*instance_ready)(TRITONBACKEND_ModelInstance*);
    neso::Error* (*execute)(TRITONBACKEND_ModelInstance*, TRITONBACKEND_Request**, uint32_t);
  } hooks{};

 private:
  neso::Error* load(const char* path);
};
