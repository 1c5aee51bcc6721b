#include "instance.h"

#include <cstdlib>

namespace {

int by_name(const void* a, const void* b) {
  return std::strcmp(static_cast<const neso_text*>(a)->data,
                     static_cast<const neso_text*>(b)->data);
}

}  // namespace

TRITONBACKEND_ModelInstance::TRITONBACKEND_ModelInstance(TRITONBACKEND_Model& model,
                                                         const neso_instance_spec& spec)
    : model(model),
      handle(spec.handle),
      name(arena.copy(spec.name)),
      kind(static_cast<TRITONSERVER_InstanceGroupKind>(spec.kind)),
      device(static_cast<int32_t>(spec.device)),
      passive(spec.passive),
      decoupled(spec.decoupled),
      host_policy{neso::string_of(spec.host_policy)} {
  for (uint64_t i = 0; i < spec.profile_count; i++)
    profiles.push_back(arena.copy(spec.profiles[i]));
  for (uint64_t i = 0; i < spec.secondary_device_count; i++) {
    secondary_devices.push_back(
        {arena.copy(spec.secondary_devices[i].kind), spec.secondary_devices[i].id});
  }
  for (uint64_t i = 0; i < spec.output_count; i++) outputs.push_back(arena.copy(spec.outputs[i]));
  if (!outputs.empty()) std::qsort(outputs.data(), outputs.size(), sizeof(neso_text), by_name);
  for (uint64_t i = 0; i < spec.state_count; i++)
    states.push_back({arena.copy(spec.states[i].input), arena.copy(spec.states[i].output)});
  if (spec.iterative)
    rescheduler = std::make_unique<neso::Rescheduler>(execution, spec.not_starting);
}

bool TRITONBACKEND_ModelInstance::has_output(neso_text output) const {
  for (const neso_text& name : outputs) {
    if (neso::same(name, output)) return true;
  }
  return false;
}

bool TRITONBACKEND_ModelInstance::has_state(neso_text output) const {
  for (const neso_state& state : states) {
    if (neso::same(state.output, output)) return true;
  }
  return false;
}

neso_error* neso_instance_open(neso_model* model, const neso_instance_spec* spec,
                               neso_instance** opened) try {
  auto* instance = new neso_instance(*model, *spec);
  if (neso::Error* error = neso::invoke(model->backend.hooks.instance_initialize, instance)) {
    neso::report("finalizing the instance", neso::from_go(neso_instance_close(instance)));
    return error;
  }
  *opened = instance;
  return nullptr;
} catch (...) {
  return neso::caught();
}

neso_error* neso_instance_ready(neso_instance* instance) {
  const std::lock_guard lock(instance->asking);
  if (instance->closed) return nullptr;  // it no longer counts against its model
  return neso::invoke(instance->model.backend.hooks.instance_ready, instance);
}

neso_error* neso_instance_close(neso_instance* instance) {
  {
    const std::lock_guard lock(instance->asking);
    instance->closed = true;
  }
  if (instance->rescheduler) instance->rescheduler->stop();
  neso::Error* error = neso::invoke(instance->model.backend.hooks.instance_finalize, instance);
  instance->execution.forget_outcome();
  if (instance->reported_memory) neso::go.holds(instance->handle, nullptr, 0);
  auto& model = static_cast<neso_model&>(instance->model);
  instance->closed_earlier = model.closed_instances.exchange(instance);
  return error;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceName(TRITONBACKEND_ModelInstance* instance,
                                                    const char** name) {
  *name = instance->name.data;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceKind(TRITONBACKEND_ModelInstance* instance,
                                                    TRITONSERVER_InstanceGroupKind* kind) {
  *kind = instance->kind;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceDeviceId(TRITONBACKEND_ModelInstance* instance,
                                                        int32_t* device) {
  *device = instance->device;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceHostPolicy(TRITONBACKEND_ModelInstance* instance,
                                                          TRITONSERVER_Message** policy) {
  *policy = &instance->host_policy;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceIsPassive(TRITONBACKEND_ModelInstance* instance,
                                                         bool* passive) {
  *passive = instance->passive;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceProfileCount(TRITONBACKEND_ModelInstance* instance,
                                                            uint32_t* count) {
  *count = instance->profiles.size();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceProfileName(TRITONBACKEND_ModelInstance* instance,
                                                           uint32_t index, const char** name) {
  *name = nullptr;
  if (index >= instance->profiles.size())
    return neso::out_of_range("profiles", index, instance->profiles.size());
  *name = instance->profiles[index].data;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceSecondaryDeviceCount(
    TRITONBACKEND_ModelInstance* instance, uint32_t* count) {
  *count = instance->secondary_devices.size();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceSecondaryDeviceProperties(
    TRITONBACKEND_ModelInstance* instance, uint32_t index, const char** kind, int64_t* id) {
  const auto& devices = instance->secondary_devices;
  if (index >= devices.size())
    return neso::out_of_range("secondary devices", index, devices.size());
  *kind = devices[index].kind.data;
  *id = devices[index].id;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceModel(TRITONBACKEND_ModelInstance* instance,
                                                     TRITONBACKEND_Model** model) {
  *model = &instance->model;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceState(TRITONBACKEND_ModelInstance* instance,
                                                     void** state) {
  *state = instance->state;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceSetState(TRITONBACKEND_ModelInstance* instance,
                                                        void* state) {
  instance->state = state;
  return nullptr;
}
