#include "backend.h"

#include <dlfcn.h>
#include <strings.h>

namespace {

template <typename Function>
void find_hook(void* library, const char* name, Function*& hook) {
  hook = reinterpret_cast<Function*>(dlsym(library, name));
}

neso::Error* too_new(const char* cause) {
  return neso::fail(TRITONSERVER_ERROR_UNSUPPORTED,
                    "%s; Neso has version %d.%d of the TRITONBACKEND API and %d.%d of the "
                    "TRITONSERVER API, so use a "
                    "build of the library for Triton 2.51 (container 24.10) or earlier",
                    cause, TRITONBACKEND_API_VERSION_MAJOR, TRITONBACKEND_API_VERSION_MINOR,
                    TRITONSERVER_API_VERSION_MAJOR, TRITONSERVER_API_VERSION_MINOR);
}

}  // namespace

// The library is never unloaded: its threads and destructors may still need its code, and the
// worker ends with its model.
neso::Error* TRITONBACKEND_Backend::load(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    const char* cause = dlerror();
    if (std::strstr(cause, "undefined symbol: TRITON")) return too_new(cause);
    const bool lacks_library = std::strstr(cause, "cannot open shared object file");
    return neso::fail(TRITONSERVER_ERROR_NOT_FOUND, "unable to load shared library: %s%s", cause,
                      lacks_library ? "; install it, or add its folder to LD_LIBRARY_PATH" : "");
  }
  find_hook(library, "TRITONBACKEND_Initialize", hooks.initialize);
  find_hook(library, "TRITONBACKEND_Finalize", hooks.finalize);
  find_hook(library, "TRITONBACKEND_GetBackendAttribute", hooks.get_attributes);
  find_hook(library, "TRITONBACKEND_ModelInitialize", hooks.model_initialize);
  find_hook(library, "TRITONBACKEND_ModelFinalize", hooks.model_finalize);
  find_hook(library, "TRITONBACKEND_ModelInstanceInitialize", hooks.instance_initialize);
  find_hook(library, "TRITONBACKEND_ModelInstanceFinalize", hooks.instance_finalize);
  find_hook(library, "TRITONBACKEND_ModelInstanceReady", hooks.instance_ready);
  find_hook(library, "TRITONBACKEND_ModelInstanceExecute", hooks.execute);
  if (!hooks.execute) {
    return neso::fail(TRITONSERVER_ERROR_NOT_FOUND,
                      "%s is no backend, as it does not export TRITONBACKEND_ModelInstanceExecute; "
                      "define that as extern \"C\", with default visibility",
                      path);
  }
  attributes.said.has_ready_hook = hooks.instance_ready != nullptr;
  attributes.said.has_batching_hooks =
      dlsym(library, "TRITONBACKEND_ModelBatchIncludeRequest") != nullptr;
  return nullptr;
}

neso::Error* TRITONBACKEND_Backend::open(const neso_model_spec& spec) {
  name = neso::string_of(spec.backend_name);
  directory = neso::string_of(spec.backend_directory);
  config.json = neso::string_of(spec.backend_config);
  if (neso::Error* error = load(neso::string_of(spec.library).c_str())) return error;

  neso::OwnedError error(neso::invoke(hooks.initialize, this));
  if (!error) error.reset(neso::invoke(hooks.get_attributes, this, &attributes));
  if (!error) return nullptr;
  // As in Triton, whatever failed to initialize is finalized too. Backends count on that to clean
  // up.
  neso::report("finalizing the backend", close());
  // Only the library knows which version it was built for, and it checks for itself.
  if (error->code == TRITONSERVER_ERROR_UNSUPPORTED && strcasestr(error->message.data, "version")) {
    return too_new(error->message.data);
  }
  return error.release();
}

neso::Error* TRITONBACKEND_Backend::close() { return neso::invoke(hooks.finalize, this); }

TRITONSERVER_Error* TRITONBACKEND_BackendName(TRITONBACKEND_Backend* backend, const char** name) {
  *name = backend->name.c_str();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendConfig(TRITONBACKEND_Backend* backend,
                                                TRITONSERVER_Message** config) {
  *config = &backend->config;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendArtifacts(TRITONBACKEND_Backend* backend,
                                                   TRITONBACKEND_ArtifactType* type,
                                                   const char** directory) {
  *type = TRITONBACKEND_ARTIFACT_FILESYSTEM;
  *directory = backend->directory.c_str();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendExecutionPolicy(TRITONBACKEND_Backend* backend,
                                                         TRITONBACKEND_ExecutionPolicy* policy) {
  *policy = backend->attributes.said.device_blocking ? TRITONBACKEND_EXECUTION_DEVICE_BLOCKING
                                                     : TRITONBACKEND_EXECUTION_BLOCKING;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendSetExecutionPolicy(TRITONBACKEND_Backend* backend,
                                                            TRITONBACKEND_ExecutionPolicy policy) {
  backend->attributes.said.device_blocking = policy == TRITONBACKEND_EXECUTION_DEVICE_BLOCKING;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendMemoryManager(TRITONBACKEND_Backend* backend,
                                                       TRITONBACKEND_MemoryManager** manager) {
  *manager = &backend->memory;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendState(TRITONBACKEND_Backend* backend, void** state) {
  *state = backend->state;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendSetState(TRITONBACKEND_Backend* backend, void* state) {
  backend->state = state;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(
    TRITONBACKEND_BackendAttribute* attributes, TRITONSERVER_InstanceGroupKind kind, uint64_t count,
    const uint64_t* devices, uint64_t device_count) try {
  if (!devices) device_count = 0;
  const void* copy = attributes->arena.copy(devices, device_count * sizeof *devices);
  attributes->groups.push_back({kind, count, static_cast<const uint64_t*>(copy), device_count});
  attributes->said.preferred_groups = attributes->groups.data();
  attributes->said.preferred_group_count = attributes->groups.size();
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading(
    TRITONBACKEND_BackendAttribute* attributes, bool enabled) {
  attributes->said.parallel_instance_loading = enabled;
  return nullptr;
}
