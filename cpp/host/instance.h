#pragma once

#include "execution.h"
#include "model.h"
#include "reschedule.h"

struct TRITONBACKEND_ModelInstance {
  TRITONBACKEND_ModelInstance(TRITONBACKEND_Model& model, const neso_instance_spec& spec);

  bool has_output(neso_text output) const;
  bool has_state(neso_text output) const;

  TRITONBACKEND_Model& model;
  neso::Arena arena;  // has the texts below
  uint64_t handle;
  neso_text name;
  TRITONSERVER_InstanceGroupKind kind;
  int32_t device;
  bool passive;
  bool decoupled;
  TRITONSERVER_Message host_policy;
  std::vector<neso_text> profiles;
  std::vector<neso_secondary_device> secondary_devices;
  std::vector<neso_text> outputs;  // sorted, as Triton lists them
  std::vector<neso_state> states;

  void* state = nullptr;
  std::atomic<bool> reported_memory{false};
  neso::Execution execution{*this};
  std::unique_ptr<neso::Rescheduler> rescheduler;  // of an iterative model
};

struct neso_instance : TRITONBACKEND_ModelInstance {
  using TRITONBACKEND_ModelInstance::TRITONBACKEND_ModelInstance;

  std::mutex asking;  // held during the ready hook, and guards `closed`
  bool closed = false;
  neso_instance* closed_earlier = nullptr;
};
