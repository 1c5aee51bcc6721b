#include "model.h"

#include <dlfcn.h>

#include "instance.h"

namespace {

// Go exits without running atexit's functions, so a preloaded LeakSanitizer has to be asked.
void check_for_leaks() {
  if (void* check = dlsym(RTLD_DEFAULT, "__lsan_do_recoverable_leak_check")) {
    reinterpret_cast<int (*)()>(check)();
  }
}

}  // namespace

neso_model::~neso_model() {
  while (neso_instance* instance = closed_instances) {
    closed_instances = instance->closed_earlier;
    delete instance;
  }
}

neso_error* neso_model_open(const neso_model_spec* spec, neso_model** opened) try {
  auto model = std::make_unique<neso_model>();
  model->name = neso::string_of(spec->name);
  model->directory = neso::string_of(spec->directory);
  model->version = spec->version;
  model->auto_complete = spec->auto_complete;
  if (neso::Error* error = model->backend.open(*spec)) return error;
  if (neso::Error* error = neso::invoke(model->backend.hooks.model_initialize, model.get())) {
    neso::report("finalizing the model", neso::from_go(neso_model_close(model.release())));
    return error;
  }
  *opened = model.release();
  return nullptr;
} catch (...) {
  return neso::caught();
}

neso_error* neso_model_close(neso_model* model) {
  neso::Error* first = neso::invoke(model->backend.hooks.model_finalize, model);
  neso::Error* second = model->backend.close();
  delete model;
  check_for_leaks();
  if (!first) return second;
  neso::report("finalizing the backend", second);
  return first;
}

const neso_attributes* neso_model_attributes(neso_model* model) {
  return &model->backend.attributes.said;
}

TRITONSERVER_Error* TRITONBACKEND_ModelName(TRITONBACKEND_Model* model, const char** name) {
  *name = model->name.c_str();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelVersion(TRITONBACKEND_Model* model, uint64_t* version) {
  *version = model->version;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelRepository(TRITONBACKEND_Model* model,
                                                  TRITONBACKEND_ArtifactType* type,
                                                  const char** directory) {
  *type = TRITONBACKEND_ARTIFACT_FILESYSTEM;
  *directory = model->directory.c_str();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelConfig(TRITONBACKEND_Model*, uint32_t config_version,
                                              TRITONSERVER_Message** config) {
  if (neso::Error* error = neso::check_config_version(config_version)) return error;
  return neso::ask_for_message(neso::question(NESO_ASK_CONFIG), config);
}

TRITONSERVER_Error* TRITONBACKEND_ModelAutoCompleteConfig(TRITONBACKEND_Model* model,
                                                          bool* wanted) {
  *wanted = model->auto_complete;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelSetConfig(TRITONBACKEND_Model*, uint32_t config_version,
                                                 TRITONSERVER_Message* config) {
  if (neso::Error* error = neso::check_config_version(config_version)) return error;
  neso_question question = neso::question(NESO_ASK_SET_CONFIG);
  question.text = neso::text_of(config->json);
  return neso::ask(question);
}

TRITONSERVER_Error* TRITONBACKEND_ModelServer(TRITONBACKEND_Model* model,
                                              TRITONSERVER_Server** server) {
  *server = &model->server;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelBackend(TRITONBACKEND_Model* model,
                                               TRITONBACKEND_Backend** backend) {
  *backend = &model->backend;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelState(TRITONBACKEND_Model* model, void** state) {
  *state = model->state;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelSetState(TRITONBACKEND_Model* model, void* state) {
  model->state = state;
  return nullptr;
}
