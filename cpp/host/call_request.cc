// A call's settings. Its tensors are in call_tensors.cc.
#include "call.h"

namespace {

neso::Error* add_parameter(TRITONSERVER_InferenceRequest* request, const char* key,
                           TRITONSERVER_ParameterType type, const void* value) try {
  const neso_parameter parameter = neso::parameter_of(key, type, value);
  request->parameters.push_back(
      {neso::string_of(parameter.key), type, parameter.bits, neso::string_of(parameter.text)});
  return nullptr;
} catch (...) {
  return neso::caught();
}

neso::Error* assign_text(std::string& to, const char* text) try {
  to = text ? text : "";
  return nullptr;
} catch (...) {
  return neso::caught();
}

}  // namespace

TRITONSERVER_Error* TRITONSERVER_InferenceRequestNew(TRITONSERVER_InferenceRequest** request,
                                                     TRITONSERVER_Server*, const char* model_name,
                                                     int64_t model_version) try {
  auto made = std::make_unique<TRITONSERVER_InferenceRequest>();
  made->model = neso::string_of(neso::text_of(model_name));
  made->version = model_version;
  *request = made.release();
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestDelete(TRITONSERVER_InferenceRequest* request) {
  if (request && request->in_flight) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the request to model '%s' is still in flight; delete it in its release "
                      "callback, or after that",
                      request->model.c_str());
  }
  delete request;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestId(TRITONSERVER_InferenceRequest* request,
                                                    const char** id) {
  *id = request->id.c_str();
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetId(TRITONSERVER_InferenceRequest* request,
                                                       const char* id) {
  return assign_text(request->id, id);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestFlags(TRITONSERVER_InferenceRequest* request,
                                                       uint32_t* flags) {
  *flags = request->flags;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetFlags(TRITONSERVER_InferenceRequest* request,
                                                          uint32_t flags) {
  request->flags = flags;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestCorrelationId(
    TRITONSERVER_InferenceRequest* request, uint64_t* id) {
  if (!request->sequence_text.empty())
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "given request's correlation id is not an unsigned int");
  *id = request->sequence_number;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetCorrelationId(
    TRITONSERVER_InferenceRequest* request, uint64_t id) {
  request->sequence_number = id;
  request->sequence_text.clear();
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestCorrelationIdString(
    TRITONSERVER_InferenceRequest* request, const char** id) {
  if (request->sequence_text.empty())
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "given request's correlation id is not a string");
  *id = request->sequence_text.c_str();
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetCorrelationIdString(
    TRITONSERVER_InferenceRequest* request, const char* id) {
  constexpr size_t kLongest = 128;
  if (neso::text_of(id).size > kLongest) {
    return neso::fail(TRITONSERVER_ERROR_UNSUPPORTED,
                      "string correlation ID cannot be longer than %zu characters", kLongest);
  }
  request->sequence_number = 0;
  return assign_text(request->sequence_text, id);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestPriority(TRITONSERVER_InferenceRequest* request,
                                                          uint32_t* priority) {
  if (request->priority > UINT32_MAX) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the request's priority does not fit in 32 bits; use "
                      "TRITONSERVER_InferenceRequestPriorityUInt64");
  }
  *priority = request->priority;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetPriority(TRITONSERVER_InferenceRequest* request,
                                                             uint32_t priority) {
  return TRITONSERVER_InferenceRequestSetPriorityUInt64(request, priority);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestPriorityUInt64(
    TRITONSERVER_InferenceRequest* request, uint64_t* priority) {
  *priority = request->priority;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetPriorityUInt64(
    TRITONSERVER_InferenceRequest* request, uint64_t priority) {
  request->priority = priority;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestTimeoutMicroseconds(
    TRITONSERVER_InferenceRequest* request, uint64_t* timeout) {
  *timeout = request->timeout_microseconds;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetTimeoutMicroseconds(
    TRITONSERVER_InferenceRequest* request, uint64_t timeout) {
  request->timeout_microseconds = timeout;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetStringParameter(
    TRITONSERVER_InferenceRequest* request, const char* key, const char* value) {
  return add_parameter(request, key, TRITONSERVER_PARAMETER_STRING, value);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetIntParameter(
    TRITONSERVER_InferenceRequest* request, const char* key, int64_t value) {
  return add_parameter(request, key, TRITONSERVER_PARAMETER_INT, &value);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetBoolParameter(
    TRITONSERVER_InferenceRequest* request, const char* key, bool value) {
  return add_parameter(request, key, TRITONSERVER_PARAMETER_BOOL, &value);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetDoubleParameter(
    TRITONSERVER_InferenceRequest* request, const char* key, double value) {
  return add_parameter(request, key, TRITONSERVER_PARAMETER_DOUBLE, &value);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetReleaseCallback(
    TRITONSERVER_InferenceRequest* request, TRITONSERVER_InferenceRequestReleaseFn_t on_release,
    void* userp) {
  request->release = on_release;
  request->release_argument = userp;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestSetResponseCallback(
    TRITONSERVER_InferenceRequest* request, TRITONSERVER_ResponseAllocator* allocator,
    void* allocator_userp, TRITONSERVER_InferenceResponseCompleteFn_t on_response, void* userp) {
  request->recipient = {allocator, allocator_userp, on_response, userp};
  return nullptr;
}
