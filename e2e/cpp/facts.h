// Actions that report what the server says.
#pragma once

#include <cstring>

#include "probe.h"

namespace probe {

inline void DescribeModel(Turn& turn) {
  Report& report = turn.report;
  auto* model = turn.Model();
  auto* backend = Get(TRITONBACKEND_ModelBackend, model);
  TRITONBACKEND_ArtifactType artifact;
  const char* path;
  uint32_t major, minor;
  Check(TRITONBACKEND_ApiVersion(&major, &minor));
  report.Text("backend_api", std::to_string(major) + "." + std::to_string(minor));
  Check(TRITONSERVER_ApiVersion(&major, &minor));
  report.Text("server_api", std::to_string(major) + "." + std::to_string(minor));

  report.Text("backend", Get(TRITONBACKEND_BackendName, backend));
  report.Text("backend_state", static_cast<const char*>(Get(TRITONBACKEND_BackendState, backend)));
  report.Message("backend_config", Get(TRITONBACKEND_BackendConfig, backend));
  report.Number("execution_policy", Get(TRITONBACKEND_BackendExecutionPolicy, backend));
  Check(TRITONBACKEND_BackendArtifacts(backend, &artifact, &path));
  report.Text("backend_directory", path);

  report.Text("model", Get(TRITONBACKEND_ModelName, model));
  report.Number("version", Get(TRITONBACKEND_ModelVersion, model));
  Check(TRITONBACKEND_ModelRepository(model, &artifact, &path));
  report.Text("model_directory", path);
  TRITONSERVER_Message* config;
  Check(TRITONBACKEND_ModelConfig(model, 1, &config));
  report.OwnedMessage("config", config);

  auto* instance = turn.instance;
  report.Text("instance", Get(TRITONBACKEND_ModelInstanceName, instance));
  report.Text("kind",
              TRITONSERVER_InstanceGroupKindString(Get(TRITONBACKEND_ModelInstanceKind, instance)));
  report.Number("device", Get(TRITONBACKEND_ModelInstanceDeviceId, instance));
  report.Number("passive", Get(TRITONBACKEND_ModelInstanceIsPassive, instance));
  report.Number("profiles", Get(TRITONBACKEND_ModelInstanceProfileCount, instance));
  report.Number("secondary_devices",
                Get(TRITONBACKEND_ModelInstanceSecondaryDeviceCount, instance));
  report.Message("host_policy", Get(TRITONBACKEND_ModelInstanceHostPolicy, instance));
}

inline void DescribeRequest(Turn& turn) {
  Report& report = turn.report;
  auto* request = turn.request;
  report.Text("id", Get(TRITONBACKEND_RequestId, request));
  report.Number("batch", turn.batch);
  report.Number("flags", Get(TRITONBACKEND_RequestFlags, request));
  report.Number("timeout", Get(TRITONBACKEND_InferenceRequestTimeoutMicroseconds, request));
  report.Number("cancelled", Get(TRITONBACKEND_RequestIsCancelled, request));
  report.Number("traced", Get(TRITONBACKEND_RequestTrace, request) != nullptr);
  uint64_t number;
  if (OwnedError{TRITONBACKEND_RequestCorrelationId(request, &number)}) {
    report.Text("sequence", Get(TRITONBACKEND_RequestCorrelationIdString, request));
  } else {
    report.Number("sequence", number);
  }

  Report inputs, outputs, parameters;
  const char* name;
  for (uint32_t i = 0; i < Get(TRITONBACKEND_RequestInputCount, request); ++i) {
    Check(TRITONBACKEND_RequestInputName(request, i, &name));
    const Tensor input = Input(request, name);
    std::string text = TRITONSERVER_DataTypeString(input.type);
    for (int64_t size : input.shape) text += " " + std::to_string(size);
    inputs.Text(name, text + ", " + std::to_string(input.ByteSize()) + " bytes");
  }
  for (uint32_t i = 0; i < Get(TRITONBACKEND_RequestOutputCount, request); ++i) {
    Check(TRITONBACKEND_RequestOutputName(request, i, &name));
    outputs.Number(name, i);
  }
  for (uint32_t i = 0; i < Get(TRITONBACKEND_RequestParameterCount, request); ++i) {
    TRITONSERVER_ParameterType type;
    const void* value;
    Check(TRITONBACKEND_RequestParameter(request, i, &name, &type, &value));
    parameters.Parameter(name, type, value);
  }
  report.Json("inputs", inputs.Object());
  report.Json("outputs", outputs.Object());
  report.Json("parameters", parameters.Object());
}

// Asks for the name of each constant, which shows that our header numbers them as the server does.
inline void NameConstants(Turn& turn) {
  Report& report = turn.report;
#define NAME(function, constant) report.Text(#constant, function(TRITONSERVER_##constant))
#define TYPE(name)                                                                       \
  NAME(TRITONSERVER_DataTypeString, TYPE_##name);                                        \
  report.Number("size " #name, TRITONSERVER_DataTypeByteSize(TRITONSERVER_TYPE_##name)); \
  report.Number("parsed " #name, TRITONSERVER_StringToDataType(#name))
#define CODE(name) \
  report.Outcome("ERROR_" #name, TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_##name, ""))
  // clang-format off
  TYPE(INVALID); TYPE(BOOL); TYPE(BYTES); TYPE(BF16); TYPE(FP16); TYPE(FP32); TYPE(FP64);
  TYPE(UINT8); TYPE(UINT16); TYPE(UINT32); TYPE(UINT64);
  TYPE(INT8); TYPE(INT16); TYPE(INT32); TYPE(INT64);
  CODE(UNKNOWN); CODE(INTERNAL); CODE(NOT_FOUND); CODE(INVALID_ARG);
  CODE(UNAVAILABLE); CODE(UNSUPPORTED); CODE(ALREADY_EXISTS);
  // clang-format on
  NAME(TRITONSERVER_MemoryTypeString, MEMORY_CPU);
  NAME(TRITONSERVER_MemoryTypeString, MEMORY_CPU_PINNED);
  NAME(TRITONSERVER_MemoryTypeString, MEMORY_GPU);
  NAME(TRITONSERVER_ParameterTypeString, PARAMETER_STRING);
  NAME(TRITONSERVER_ParameterTypeString, PARAMETER_INT);
  NAME(TRITONSERVER_ParameterTypeString, PARAMETER_BOOL);
  NAME(TRITONSERVER_ParameterTypeString, PARAMETER_DOUBLE);
  NAME(TRITONSERVER_ParameterTypeString, PARAMETER_BYTES);
  NAME(TRITONSERVER_InstanceGroupKindString, INSTANCEGROUPKIND_AUTO);
  NAME(TRITONSERVER_InstanceGroupKindString, INSTANCEGROUPKIND_CPU);
  NAME(TRITONSERVER_InstanceGroupKindString, INSTANCEGROUPKIND_GPU);
  NAME(TRITONSERVER_InstanceGroupKindString, INSTANCEGROUPKIND_MODEL);
  NAME(TRITONSERVER_InferenceTraceLevelString, TRACE_LEVEL_TIMESTAMPS);
  NAME(TRITONSERVER_InferenceTraceLevelString, TRACE_LEVEL_TENSORS);
  NAME(TRITONSERVER_InferenceTraceActivityString, TRACE_REQUEST_END);
  NAME(TRITONSERVER_InferenceTraceActivityString, TRACE_CUSTOM_ACTIVITY);
#undef CODE
#undef TYPE
#undef NAME
}

// Makes mistakes that a backend can recover from.
inline void Misuse(Turn& turn) {
  Report& report = turn.report;
  auto* request = turn.request;
  const char* name;
  const void* value;
  TRITONBACKEND_Input* input;
  TRITONSERVER_ParameterType type;
  report.Outcome("unknown input", TRITONBACKEND_RequestInput(request, "NONE", &input));
  report.Outcome("input index", TRITONBACKEND_RequestInputByIndex(request, 9, &input));
  report.Outcome("input name index", TRITONBACKEND_RequestInputName(request, 9, &name));
  report.Outcome("output index", TRITONBACKEND_RequestOutputName(request, 9, &name));
  report.Outcome("parameter index",
                 TRITONBACKEND_RequestParameter(request, 9, &name, &type, &value));
  report.Outcome("sequence as text", TRITONBACKEND_RequestCorrelationIdString(request, &name));
  report.Outcome("profile index", TRITONBACKEND_ModelInstanceProfileName(turn.instance, 9, &name));
  TRITONSERVER_Message* config;
  report.Outcome("config version", TRITONBACKEND_ModelConfig(turn.Model(), 2, &config));
  TRITONBACKEND_State* state;
  const int64_t shape[] = {1, 1};
  report.Outcome("state without a sequence",
                 TRITONBACKEND_StateNew(&state, request, "S", TRITONSERVER_TYPE_INT32, shape, 2));

  auto* response = turn.response;
  TRITONBACKEND_Output* output;
  void *buffer, *second;
  auto memory = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  Check(TRITONBACKEND_ResponseOutput(response, &output, "OUT", TRITONSERVER_TYPE_INT32, shape, 2));
  report.Outcome("first buffer", TRITONBACKEND_OutputBuffer(output, &buffer, 4, &memory, &device));
  report.Outcome("second buffer", TRITONBACKEND_OutputBuffer(output, &second, 4, &memory, &device));
  std::memset(buffer, 0, 4);
  TRITONSERVER_DataType datatype;
  const int64_t* dims;
  uint64_t rank;
  report.Outcome("made output", TRITONBACKEND_InferenceResponseOutputByName(
                                    response, "OUT", &datatype, &dims, &rank));
  report.Outcome("unmade output", TRITONBACKEND_InferenceResponseOutputByName(
                                      response, "NONE", &datatype, &dims, &rank));
  Check(TRITONBACKEND_ResponseNew(&response, request));
  report.Outcome("response that is not sent", TRITONBACKEND_ResponseDelete(response));
}

inline void DescribeOtherModel(Turn& turn) {
  Report& report = turn.report;
  auto* server = turn.Server();
  const std::string name = Text(turn.request, "model");
  report.Number("live", Get(TRITONSERVER_ServerIsLive, server));
  bool ready;
  Check(TRITONSERVER_ServerModelIsReady(server, name.c_str(), -1, &ready));
  report.Number("ready", ready);
  if (!ready) return;
  uint32_t flags;
  Check(TRITONSERVER_ServerModelBatchProperties(server, name.c_str(), -1, &flags, nullptr));
  report.Number("batches", flags == TRITONSERVER_BATCH_FIRST_DIM);
  Check(TRITONSERVER_ServerModelTransactionProperties(server, name.c_str(), -1, &flags, nullptr));
  report.Number("decoupled", flags == TRITONSERVER_TXN_DECOUPLED);
  TRITONSERVER_Message* message;
  Check(TRITONSERVER_ServerModelConfig(server, name.c_str(), -1, 1, &message));
  report.OwnedMessage("config", message);
  Check(TRITONSERVER_ServerModelMetadata(server, name.c_str(), -1, &message));
  report.OwnedMessage("metadata", message);
}

}  // namespace probe
