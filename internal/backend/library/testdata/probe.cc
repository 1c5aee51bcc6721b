// A backend for the tests of package library. It returns A+B and A-B, unless a request's
// id names one of the behaviours in Serve.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "triton/core/tritonbackend.h"

#define MUST(call)                                                               \
  if (TRITONSERVER_Error* failure = (call)) {                                    \
    fprintf(stderr, "line %d: %s\n", __LINE__, TRITONSERVER_ErrorMessage(failure)); \
    abort();                                                                     \
  }

namespace {

using Error = TRITONSERVER_Error;
using Request = TRITONBACKEND_Request;
using Response = TRITONBACKEND_Response;

constexpr uint32_t kFinal = TRITONSERVER_RESPONSE_COMPLETE_FINAL;

TRITONSERVER_Server* server;
TRITONSERVER_Metric* executions;
bool ready = true;
bool closes_slowly;
float read_late;
thread_local TRITONBACKEND_ModelInstance* owner;  // of this thread

struct Floats {
  const float* values;
  const int64_t* shape;
  uint64_t bytes;
};

Floats Input(Request* request, const char* name) {
  TRITONBACKEND_Input* input;
  Floats floats;
  TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  MUST(TRITONBACKEND_RequestInput(request, name, &input));
  MUST(TRITONBACKEND_InputProperties(input, nullptr, nullptr, &floats.shape, nullptr, nullptr, nullptr));
  MUST(TRITONBACKEND_InputBuffer(input, 0, reinterpret_cast<const void**>(&floats.values), &floats.bytes, &memory, &device));
  return floats;
}

float* Output(Response* response, const char* name, const int64_t* shape) {
  TRITONBACKEND_Output* output;
  void* buffer;
  TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_GPU;  // with no card, the host must do
  int64_t device = 99;
  MUST(TRITONBACKEND_ResponseOutput(response, &output, name, TRITONSERVER_TYPE_FP32, shape, 2));
  MUST(TRITONBACKEND_OutputBuffer(output, &buffer, shape[0] * shape[1] * sizeof(float), &memory, &device));
  return static_cast<float*>(buffer);
}

Response* NewResponse(Request* request) {
  Response* response;
  MUST(TRITONBACKEND_ResponseNew(&response, request));
  return response;
}

Response* WithNumber(Response* response, float number) {
  const int64_t shape[] = {1, 1};
  *Output(response, "SUM", shape) = number;
  return response;
}

void Send(Response* response, uint32_t flags = kFinal, Error* error = nullptr) {
  TRITONSERVER_ErrorDelete(TRITONBACKEND_ResponseSend(response, flags, error));
  TRITONSERVER_ErrorDelete(error);
}

void Release(Request* request) { MUST(TRITONBACKEND_RequestRelease(request, TRITONSERVER_REQUEST_RELEASE_ALL)); }

void Detach(void* (*run)(void*), Request* request) {
  pthread_t thread;
  pthread_create(&thread, nullptr, run, request);
  pthread_detach(thread);
}

void Add(Request* request) {
  Floats a = Input(request, "A"), b = Input(request, "B");
  Response* response = NewResponse(request);
  if (a.bytes != b.bytes) {
    return Send(response, kFinal, TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INVALID_ARG, "A and B differ in size"));
  }
  float *sum = Output(response, "SUM", a.shape), *difference = Output(response, "DIFFERENCE", a.shape);
  for (uint64_t i = 0; i < a.bytes / sizeof(float); i++) {
    sum[i] = a.values[i] + b.values[i];
    difference[i] = a.values[i] - b.values[i];
  }
  Send(response);
}

// Counts up to A, or until nobody listens, having released the request at once.
void* Stream(void* argument) {
  Request* request = static_cast<Request*>(argument);
  TRITONBACKEND_ResponseFactory* factory;
  MUST(TRITONBACKEND_ResponseFactoryNew(&factory, request));
  float count = Input(request, "A").values[0];
  Release(request);
  bool cancelled = false;
  for (float i = 0; i < count && !cancelled; i++) {
    Response* response;
    MUST(TRITONBACKEND_ResponseNewFromFactory(&response, factory));
    Send(WithNumber(response, i), 0);
    MUST(TRITONBACKEND_ResponseFactoryIsCancelled(factory, &cancelled));
  }
  if (cancelled) MUST(TRITONSERVER_LogMessage(TRITONSERVER_LOG_WARN, __FILE__, __LINE__, "the stream was cancelled"));
  MUST(TRITONBACKEND_ResponseFactorySendFlags(factory, kFinal));
  MUST(TRITONBACKEND_ResponseFactoryDelete(factory));
  return nullptr;
}

// Answers, and reads its input only during the next request.
Request* kept;
void Keep(Request* request) {
  if (kept) {
    read_late = Input(kept, "A").values[0];
    Release(kept);
  }
  Send(WithNumber(NewResponse(request), read_late));
  kept = request;
}

void EchoParameters(Request* request) {
  Response* response = NewResponse(request);
  uint32_t count, flags;
  MUST(TRITONBACKEND_RequestParameterCount(request, &count));
  for (uint32_t i = 0; i < count; i++) {
    const char* key;
    const void* value;
    TRITONSERVER_ParameterType type;
    MUST(TRITONBACKEND_RequestParameter(request, i, &key, &type, &value));
    MUST(type == TRITONSERVER_PARAMETER_INT      ? TRITONBACKEND_ResponseSetIntParameter(response, key, *static_cast<const int64_t*>(value))
         : type == TRITONSERVER_PARAMETER_BOOL   ? TRITONBACKEND_ResponseSetBoolParameter(response, key, *static_cast<const bool*>(value))
         : type == TRITONSERVER_PARAMETER_DOUBLE ? TRITONBACKEND_ResponseSetDoubleParameter(response, key, *static_cast<const double*>(value))
                                                 : TRITONBACKEND_ResponseSetStringParameter(response, key, static_cast<const char*>(value)));
  }
  const char* sequence;
  MUST(TRITONBACKEND_RequestFlags(request, &flags));
  MUST(TRITONBACKEND_RequestCorrelationIdString(request, &sequence));
  MUST(TRITONBACKEND_ResponseSetIntParameter(response, sequence, flags));
  Send(response);
}

void Accumulate(Request* request) {
  Floats total = Input(request, "TOTAL");
  TRITONBACKEND_State* state;
  void* buffer;
  TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  MUST(TRITONBACKEND_StateNew(&state, request, "NEXT_TOTAL", TRITONSERVER_TYPE_FP32, total.shape, 2));
  MUST(TRITONBACKEND_StateBuffer(state, &buffer, total.bytes, &memory, &device));
  *static_cast<float*>(buffer) = total.values[0] + Input(request, "A").values[0];
  MUST(TRITONBACKEND_StateUpdate(state));
  Send(WithNumber(NewResponse(request), total.values[0]));
}

struct Call {
  sem_t ended;
  float total;
  Error* error;
};

Error* Allocate(TRITONSERVER_ResponseAllocator*, const char*, size_t size, TRITONSERVER_MemoryType, int64_t, void*, void** buffer,
                void** buffer_userp, TRITONSERVER_MemoryType* memory, int64_t* device) {
  *buffer = malloc(size), *buffer_userp = nullptr, *memory = TRITONSERVER_MEMORY_CPU, *device = 0;
  return nullptr;
}

Error* Free(TRITONSERVER_ResponseAllocator*, void* buffer, void*, size_t, TRITONSERVER_MemoryType, int64_t) {
  free(buffer);
  return nullptr;
}

void Collect(TRITONSERVER_InferenceResponse* response, uint32_t flags, void* userp) {
  Call* call = static_cast<Call*>(userp);
  if (response && !(call->error = TRITONSERVER_InferenceResponseError(response))) {
    const char* name;
    TRITONSERVER_DataType type;
    const int64_t* shape;
    uint64_t rank;
    const void* data;
    size_t size;
    TRITONSERVER_MemoryType memory;
    int64_t device;
    void* buffer_userp;
    MUST(TRITONSERVER_InferenceResponseOutput(response, 0, &name, &type, &shape, &rank, &data, &size, &memory, &device, &buffer_userp));
    int64_t version;
    MUST(TRITONSERVER_InferenceResponseModel(response, &name, &version));
    call->total += *static_cast<const float*>(data) * version;
    // It needs the link, and so would hang if it ran on the link's reader.
    double ignored;
    MUST(TRITONSERVER_MetricValue(executions, &ignored));
  }
  MUST(TRITONSERVER_InferenceResponseDelete(response));
  if (flags & kFinal) sem_post(&call->ended);
}

// Passes A to the model "other", and returns the total of its responses times its version.
void* CallOther(void* argument) {
  Request* request = static_cast<Request*>(argument);
  Floats a = Input(request, "A");
  Call call = {};
  sem_init(&call.ended, 0, 0);
  TRITONSERVER_ResponseAllocator* allocator;
  TRITONSERVER_InferenceRequest* inner;
  MUST(TRITONSERVER_ResponseAllocatorNew(&allocator, Allocate, Free, nullptr));
  MUST(TRITONSERVER_InferenceRequestNew(&inner, server, "other", -1));
  MUST(TRITONSERVER_InferenceRequestAddInput(inner, "X", TRITONSERVER_TYPE_FP32, a.shape, 2));
  MUST(TRITONSERVER_InferenceRequestAppendInputData(inner, "X", a.values, a.bytes, TRITONSERVER_MEMORY_CPU, 0));
  MUST(TRITONSERVER_InferenceRequestSetReleaseCallback(
      inner, [](TRITONSERVER_InferenceRequest* done, uint32_t, void*) { MUST(TRITONSERVER_InferenceRequestDelete(done)); }, nullptr));
  MUST(TRITONSERVER_InferenceRequestSetResponseCallback(inner, allocator, nullptr, Collect, &call));
  MUST(TRITONSERVER_ServerInferAsync(server, inner, nullptr));
  while (sem_wait(&call.ended) != 0) {
  }
  Send(WithNumber(NewResponse(request), call.total), kFinal, call.error);
  Release(request);
  MUST(TRITONSERVER_ResponseAllocatorDelete(allocator));
  return nullptr;
}

// Loads the model "other", and returns its configuration.
void Control(Request* request) {
  const TRITONSERVER_Parameter* parameters[] = {TRITONSERVER_ParameterNew("config", TRITONSERVER_PARAMETER_STRING, "{}"),
                                                TRITONSERVER_ParameterBytesNew("file:1/weights", "\0\xff", 2)};
  MUST(TRITONSERVER_ServerLoadModelWithParameters(server, "other", parameters, 2));
  bool is_ready;
  TRITONSERVER_Message* config;
  const char* text;
  size_t size;
  MUST(TRITONSERVER_ServerModelIsReady(server, "other", -1, &is_ready));
  MUST(TRITONSERVER_ServerModelConfig(server, "other", -1, 1, &config));
  MUST(TRITONSERVER_MessageSerializeToJson(config, &text, &size));
  MUST(TRITONSERVER_ServerUnloadModelAndDependents(server, "other"));
  Response* response = WithNumber(NewResponse(request), is_ready);
  MUST(TRITONBACKEND_ResponseSetStringParameter(response, "config", text));
  Send(response);
  MUST(TRITONSERVER_MessageDelete(config));
}

uint64_t Now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

// Returns the seconds that it took to log a line and count to A.
void Count(Request* request) {
  const uint64_t start = Now();
  MUST(TRITONSERVER_LogMessage(TRITONSERVER_LOG_INFO, __FILE__, __LINE__, "counting"));
  for (int i = Input(request, "A").values[0]; i > 0; i--) MUST(TRITONSERVER_MetricIncrement(executions, 1));
  Send(WithNumber(NewResponse(request), (Now() - start) / 1e9));
  Release(request);
}

void Serve(Request* request) {
  const char* id;
  MUST(TRITONBACKEND_RequestId(request, &id));
  auto is = [id](const char* name) { return strcmp(id, name) == 0; };
  if (is("stream")) return Detach(Stream, request);
  if (is("call from a thread")) return Detach(CallOther, request);
  if (is("wait for a thread's call")) {
    pthread_t thread;
    pthread_create(&thread, nullptr, CallOther, request);
    return void(pthread_join(thread, nullptr));
  }
  if (is("call")) return void(CallOther(request));
  if (is("count")) return Count(request);
  if (is("keep")) return Keep(request);
  if (is("linger")) {  // until the model "other" is ready
    Send(WithNumber(NewResponse(request), 1));
    for (bool is_ready = false; !is_ready;) MUST(TRITONSERVER_ServerModelIsReady(server, "other", -1, &is_ready));
    return Release(request);
  }
  if (is("crash")) raise(SIGSEGV);
  if (is("fall ill")) ready = false;
  if (is("close slowly")) closes_slowly = true;
  if (is("twice")) Send(WithNumber(NewResponse(request), 1), 0);
  (is("parameters") ? EchoParameters : is("accumulate") ? Accumulate : is("control") ? Control : Add)(request);
  Release(request);
}

}  // namespace

extern "C" {

Error* TRITONBACKEND_GetBackendAttribute(TRITONBACKEND_Backend*, TRITONBACKEND_BackendAttribute* attributes) {
  return TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(attributes, TRITONSERVER_INSTANCEGROUPKIND_CPU, 3, nullptr, 0);
}

Error* TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* model) {
  TRITONSERVER_Message* config;
  const char* text;
  size_t size;
  MUST(TRITONBACKEND_ModelConfig(model, 1, &config));
  MUST(TRITONSERVER_MessageSerializeToJson(config, &text, &size));
  if (strstr(text, "refuse") || !strstr(text, "KIND_")) return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INVALID_ARG, "the probe refuses");
  if (strstr(text, "\"input\":[]")) {
    const char completed[] = R"({"max_batch_size":5,"input":[{"name":"A","data_type":"TYPE_FP32","dims":[-1]}],
                                 "output":[{"name":"SUM","data_type":"TYPE_FP32","dims":[-1]}]})";
    TRITONSERVER_Message* message;
    MUST(TRITONSERVER_MessageNewFromSerializedJson(&message, completed, sizeof completed - 1));
    MUST(TRITONBACKEND_ModelSetConfig(model, 1, message));
    MUST(TRITONSERVER_MessageDelete(message));
  }
  MUST(TRITONSERVER_MessageDelete(config));

  TRITONSERVER_MetricFamily* family;
  const TRITONSERVER_Parameter* label = TRITONSERVER_ParameterNew("kind", TRITONSERVER_PARAMETER_STRING, "batch");
  MUST(TRITONSERVER_MetricFamilyNew(&family, TRITONSERVER_METRIC_KIND_COUNTER, "probe_total", "Executions."));
  MUST(TRITONSERVER_MetricNew(&executions, family, &label, 1));
  TRITONSERVER_Metric* workers;
  MUST(TRITONSERVER_MetricFamilyNew(&family, TRITONSERVER_METRIC_KIND_GAUGE, "probe_workers", "Processes that have the model."));
  MUST(TRITONSERVER_MetricNew(&workers, family, nullptr, 0));
  MUST(TRITONSERVER_MetricIncrement(workers, 1));
  return TRITONBACKEND_ModelServer(model, &server);
}

Error* TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model*) {
  if (closes_slowly) abort();
  return TRITONSERVER_LogMessage(TRITONSERVER_LOG_INFO, __FILE__, __LINE__, "finalized");
}

Error* TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance* instance) {
  if (owner) abort();
  owner = instance;
  return nullptr;
}

Error* TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance* instance) {
  if (owner != instance) abort();
  if (kept) Release(kept);
  kept = nullptr;
  if (closes_slowly) {
    MUST(TRITONSERVER_LogMessage(TRITONSERVER_LOG_INFO, __FILE__, __LINE__, "closing"));
    const timespec pause{0, 200'000'000};
    nanosleep(&pause, nullptr);
    closes_slowly = false;
  }
  return nullptr;
}

Error* TRITONBACKEND_ModelInstanceReady(TRITONBACKEND_ModelInstance*) {
  return ready ? nullptr : TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_UNAVAILABLE, "ill");
}

Error* TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance, Request** requests, const uint32_t count) {
  if (owner != instance) abort();
  MUST(TRITONSERVER_MetricIncrement(executions, 1));
  uint64_t start = Now();
  for (uint32_t i = 0; i < count; i++) Serve(requests[i]);
  return TRITONBACKEND_ModelInstanceReportBatchStatistics(instance, count, start, start + 1000, start + 6000, start + 7000);
}

}  // extern "C"
