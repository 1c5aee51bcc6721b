// The hooks of the test backend, and the actions that change something. A model's name picks its
// behaviour at load.
#include "probe.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "calls.h"
#include "facts.h"
#include "reports.h"

using namespace probe;

namespace {

using Threads = std::vector<std::thread>;

constexpr uint32_t kFinal = TRITONSERVER_RESPONSE_COMPLETE_FINAL;
constexpr std::string_view kCompletedConfig = R"({
  "max_batch_size": 4, "dynamic_batching": {},
  "input": [{"name": "IN", "data_type": "TYPE_INT32", "dims": [-1]}],
  "output": [{"name": "OUT", "data_type": "TYPE_INT32", "dims": [1]},
             {"name": "REPORT", "data_type": "TYPE_STRING", "dims": [1]}]})";

std::string NameOf(TRITONBACKEND_Model* model) { return Get(TRITONBACKEND_ModelName, model); }

int32_t SumOf(TRITONBACKEND_Request* request, const char* input) {
  int32_t sum = 0;
  for (int32_t value : Input(request, input).Values<int32_t>()) sum += value;
  return sum;
}

void SetParameters(Turn& turn) {
  Check(TRITONBACKEND_ResponseSetStringParameter(turn.response, "text", "a \"b\""));
  Check(TRITONBACKEND_ResponseSetIntParameter(turn.response, "number", -7));
  Check(TRITONBACKEND_ResponseSetBoolParameter(turn.response, "flag", true));
}

// Adds IN to the sequence's total, which is kept unless the request has "forget".
void Accumulate(Turn& turn) {
  const int32_t total = SumOf(turn.request, "TOTAL_IN") + SumOf(turn.request, "IN");
  const int64_t shape[] = {1, 1};
  TRITONBACKEND_State* state;
  Check(
      TRITONBACKEND_StateNew(&state, turn.request, "TOTAL_OUT", TRITONSERVER_TYPE_INT32, shape, 2));
  void* buffer;
  auto memory = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  Check(TRITONBACKEND_StateBuffer(state, &buffer, sizeof total, &memory, &device));
  std::memcpy(buffer, &total, sizeof total);
  if (!Find(turn.request, "forget")) Check(TRITONBACKEND_StateUpdate(state));
  DescribeRequest(turn);
  turn.report.Number("total", total);
}

// One metric of each kind, indexed by kind.
struct Metrics {
  Owned<TRITONSERVER_MetricFamily, TRITONSERVER_MetricFamilyDelete> families[3];
  Owned<TRITONSERVER_Metric, TRITONSERVER_MetricDelete> metrics[3];

  Metrics() {
    Add(TRITONSERVER_METRIC_KIND_COUNTER, "probe_counter", nullptr);
    Add(TRITONSERVER_METRIC_KIND_GAUGE, "probe_gauge", nullptr);
    const double buckets[] = {1, 10};
    TRITONSERVER_MetricArgs* args;
    Check(TRITONSERVER_MetricArgsNew(&args));
    Check(TRITONSERVER_MetricArgsSetHistogram(args, buckets, 2));
    Add(TRITONSERVER_METRIC_KIND_HISTOGRAM, "probe_histogram", args);
    Check(TRITONSERVER_MetricArgsDelete(args));
  }

  void Add(TRITONSERVER_MetricKind kind, const char* name, TRITONSERVER_MetricArgs* args) {
    TRITONSERVER_MetricFamily* family;
    Check(TRITONSERVER_MetricFamilyNew(&family, kind, name, "A test's metric."));
    families[kind].reset(family);
    const Owned<TRITONSERVER_Parameter, TRITONSERVER_ParameterDelete> label(
        TRITONSERVER_ParameterNew("colour", TRITONSERVER_PARAMETER_STRING, "red"));
    const TRITONSERVER_Parameter* labels[] = {label.get()};
    TRITONSERVER_Metric* metric;
    Check(TRITONSERVER_MetricNewWithArgs(&metric, family, labels, 1, args));
    metrics[kind].reset(metric);
  }
};

void Measure(Turn& turn) {
  auto& [counter, gauge, histogram] =
      static_cast<Metrics*>(Get(TRITONBACKEND_ModelState, turn.Model()))->metrics;
  const double count = Number(turn.request, "count");
  Check(TRITONSERVER_MetricIncrement(counter.get(), count));
  Check(TRITONSERVER_MetricSet(gauge.get(), count));
  Check(TRITONSERVER_MetricIncrement(gauge.get(), -1));
  Check(TRITONSERVER_MetricObserve(histogram.get(), count));
  Report& report = turn.report;
  report.Number("counter", Get(TRITONSERVER_MetricValue, counter.get()));
  report.Number("gauge", Get(TRITONSERVER_MetricValue, gauge.get()));
  report.Outcome("lower a counter", TRITONSERVER_MetricIncrement(counter.get(), -1));
  report.Outcome("set a counter", TRITONSERVER_MetricSet(counter.get(), 1));
  report.Outcome("observe a gauge", TRITONSERVER_MetricObserve(gauge.get(), 1));
}

void LogEachLevel(Turn& turn) {
  Log("probe says info");
  Log("probe says warning", TRITONSERVER_LOG_WARN);
  Log("probe says error", TRITONSERVER_LOG_ERROR);
  Log("probe says verbose", TRITONSERVER_LOG_VERBOSE);
  turn.report.Number("info", TRITONSERVER_LogIsEnabled(TRITONSERVER_LOG_INFO));
  turn.report.Number("verbose", TRITONSERVER_LogIsEnabled(TRITONSERVER_LOG_VERBOSE));
}

TRITONBACKEND_MemoryManager* ManagerOf(Turn& turn) {
  return Get(TRITONBACKEND_BackendMemoryManager, Get(TRITONBACKEND_ModelBackend, turn.Model()));
}

void Allocate(Turn& turn) {
  void* buffer;
  Check(TRITONBACKEND_MemoryManagerAllocate(ManagerOf(turn), &buffer, TRITONSERVER_MEMORY_CPU, 0,
                                            4096));
  std::memset(buffer, 1, 4096);
  turn.report.Outcome(
      "free", TRITONBACKEND_MemoryManagerFree(ManagerOf(turn), buffer, TRITONSERVER_MEMORY_CPU, 0));
  const OwnedError refusal{TRITONBACKEND_MemoryManagerAllocate(ManagerOf(turn), &buffer,
                                                               TRITONSERVER_MEMORY_GPU, 0, 4096)};
  turn.report.Number("refused a GPU", refusal != nullptr);
}

template <typename... Arguments>
void Cuda(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  if (int code = function(arguments...)) {
    throw Error(TRITONSERVER_ERROR_INTERNAL, name + (" returned " + std::to_string(code)));
  }
}

// Copies IN to OUT through the memory manager, and asks for each to be on the instance's card.
void CopyOnCard(Turn& turn) {
  const int32_t card = Get(TRITONBACKEND_ModelInstanceDeviceId, turn.instance);
  void *context, *scratch, *out, *const stream = reinterpret_cast<void*>(2);  // the thread's own
  Cuda("cuInit", 0);
  Cuda("cuDevicePrimaryCtxRetain", &context, card);
  Cuda("cuCtxPushCurrent_v2", context);

  TRITONBACKEND_Input* input;
  const int64_t* shape;
  const void* in;
  uint64_t size;
  auto memory = TRITONSERVER_MEMORY_GPU;
  int64_t device = card;
  Check(TRITONBACKEND_RequestInput(turn.request, "IN", &input));
  Check(TRITONBACKEND_InputProperties(input, nullptr, nullptr, &shape, nullptr, nullptr, nullptr));
  Check(TRITONBACKEND_InputBuffer(input, 0, &in, &size, &memory, &device));
  turn.report.Text("input", TRITONSERVER_MemoryTypeString(memory));
  Check(TRITONBACKEND_MemoryManagerAllocate(ManagerOf(turn), &scratch, TRITONSERVER_MEMORY_GPU,
                                            card, size));
  Cuda(memory == TRITONSERVER_MEMORY_GPU ? "cuMemcpyDtoDAsync_v2" : "cuMemcpyHtoDAsync_v2", scratch,
       in, size, stream);

  TRITONBACKEND_Output* output;
  memory = TRITONSERVER_MEMORY_GPU;
  device = card;
  Check(TRITONBACKEND_ResponseOutput(turn.response, &output, "OUT", TRITONSERVER_TYPE_INT32, shape,
                                     2));
  Check(TRITONBACKEND_OutputBuffer(output, &out, size, &memory, &device));
  turn.report.Text("output", TRITONSERVER_MemoryTypeString(memory));
  turn.report.Number("card", card);
  Cuda(memory == TRITONSERVER_MEMORY_GPU ? "cuMemcpyDtoDAsync_v2" : "cuMemcpyDtoHAsync_v2", out,
       scratch, size, stream);
  Cuda("cuStreamSynchronize", stream);
  Check(TRITONBACKEND_MemoryManagerFree(ManagerOf(turn), scratch, TRITONSERVER_MEMORY_GPU, card));
  Cuda("cuCtxPopCurrent_v2", &context);
}

void AwaitCancellation(Turn& turn) {
  const std::string id = Get(TRITONBACKEND_RequestId, turn.request);
  Log("probe holds " + id);
  while (!Get(TRITONBACKEND_RequestIsCancelled, turn.request)) usleep(1000);
  Log("probe saw " + id + " cancelled");
  throw Error(TRITONSERVER_ERROR_CANCELLED, "probe gave up");
}

// Adds an OUT that is not what the config or its own shape says.
void AddWrongOutput(Turn& turn) {
  const std::string flaw = Text(turn.request, "flaw");
  Tensor tensor{TRITONSERVER_TYPE_INT32, {1, 1}, {"four"}};
  if (flaw == "size") tensor.shape = {1, 1000};
  if (flaw == "negative") tensor.shape = {-1, -1};
  AddOutput(turn.response, "OUT", tensor);
}

void Act(const std::string& action, Turn& turn) {
  const std::string model = Text(turn.request, "model");
  if (action == "sum") return AddNumber(turn.response, SumOf(turn.request, "IN"));
  if (action == "describe model") return DescribeModel(turn);
  if (action == "describe request") return DescribeRequest(turn);
  if (action == "describe other model") return DescribeOtherModel(turn);
  if (action == "name constants") return NameConstants(turn);
  if (action == "misuse") return Misuse(turn);
  if (action == "set parameters") return SetParameters(turn);
  if (action == "accumulate") return Accumulate(turn);
  if (action == "measure") return Measure(turn);
  if (action == "handle metrics") return HandleMetrics(turn);
  if (action == "report responses") return ReportResponses(turn);
  if (action == "report activities") return ReportActivities(turn);
  if (action == "report memory")
    return ReportMemory(TRITONBACKEND_ModelReportMemoryUsage, turn.Model(),
                        Text(turn.request, "script"));
  if (action == "log") return LogEachLevel(turn);
  if (action == "allocate") return Allocate(turn);
  if (action == "copy on card") return CopyOnCard(turn);
  if (action == "call") return Conversation::Run(turn);
  if (action == "load") return Check(TRITONSERVER_ServerLoadModel(turn.Server(), model.c_str()));
  if (action == "unload")
    return Check(TRITONSERVER_ServerUnloadModel(turn.Server(), model.c_str()));
  if (action == "stop server") return Check(TRITONSERVER_ServerStop(turn.Server()));
  if (action == "await cancellation") return AwaitCancellation(turn);
  if (action == "wrong output") return AddWrongOutput(turn);
  if (action == "pid") return turn.report.Number("pid", getpid());
  throw Error(TRITONSERVER_Error_Code(Number(turn.request, "count")), "probe failed as asked");
}

void ActAndReport(Turn turn) {
  Act(Text(turn.request, "do"), turn);
  const std::string json = turn.report.Object();
  const uint32_t size = json.size();
  const std::string_view prefix(reinterpret_cast<const char*>(&size), sizeof size);
  AddOutput(turn.response, "REPORT", {TRITONSERVER_TYPE_BYTES, {1, 1}, {prefix, json}});
}

// Releases a request, and then sends 0, 1 and so on, "count" times, from another thread. The
// action says how the stream ends.
std::thread Stream(TRITONBACKEND_ModelInstance* instance, TRITONBACKEND_Request* request) {
  const std::string action = Text(request, "do"), id = Get(TRITONBACKEND_RequestId, request);
  const int64_t count = Number(request, "count");
  TRITONSERVER_InferenceTrace* trace = Get(TRITONBACKEND_RequestTrace, request);
  TRITONBACKEND_ResponseFactory* factory;
  Check(TRITONBACKEND_ResponseFactoryNew(&factory, request));
  Check(TRITONBACKEND_RequestRelease(request, TRITONSERVER_REQUEST_RELEASE_ALL));
  return std::thread([=] {
    const Factory owner(factory);
    TRITONBACKEND_Response* response;
    for (int64_t i = 0; i < count; ++i) {
      Check(TRITONBACKEND_ResponseNewFromFactory(&response, factory));
      AddNumber(response, i);
      const bool last = action == "stream with a final response" && i == count - 1;
      LogIfError(TRITONBACKEND_ResponseSend(response, last ? kFinal : 0, nullptr));
      LogIfError(ReportResponse(instance, factory, -1, 10, 30, 35));
      LogIfError(TRITONSERVER_InferenceTraceReportActivity(trace, Now(), "SENT"));
      if (last) return;
    }
    if (action == "stream then fail") {
      const OwnedError error{TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, "probe broke off")};
      Check(TRITONBACKEND_ResponseNewFromFactory(&response, factory));
      return LogIfError(TRITONBACKEND_ResponseSend(response, kFinal, error.get()));
    }
    if (action == "stream until cancelled") {
      while (!Get(TRITONBACKEND_ResponseFactoryIsCancelled, factory)) usleep(1000);
      Log("probe saw " + id + " cancelled");
    }
    LogIfError(TRITONBACKEND_ResponseFactorySendFlags(factory, kFinal));
  });
}

// Sends one number each time that the request is executed, and has it rescheduled until "count".
void Iterate(TRITONBACKEND_Request* request) {
  static int32_t next;
  if (Get(TRITONBACKEND_RequestFlags, request) & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START) next = 0;
  TRITONBACKEND_Response* response;
  Check(TRITONBACKEND_ResponseNew(&response, request));
  AddNumber(response, next++);
  const bool last = next == Number(request, "count");
  Check(TRITONBACKEND_ResponseSend(response, last ? kFinal : 0, nullptr));
  Check(TRITONBACKEND_RequestRelease(
      request, last ? TRITONSERVER_REQUEST_RELEASE_ALL : TRITONSERVER_REQUEST_RELEASE_RESCHEDULE));
}

// What a faulty backend does, with no guard around it.
void Misbehave(const std::string& action, TRITONBACKEND_Request* request) {
  if (action == "segfault") {
    int* volatile nowhere = nullptr;
    *nowhere = 1;
  } else if (action == "throw") {
    throw std::runtime_error("probe threw");
  } else if (action == "throw on a thread") {
    std::thread([] { throw std::runtime_error("probe threw"); }).join();
  } else if (action == "hang") {
    for (;;) pause();
  } else if (action == "leak") {
    // Several, as a stale pointer on a stack can hide one.
    for (int i = 0; i < 20; ++i)
      TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, "never deleted");
  } else if (action == "overflow") {
    TRITONBACKEND_Response* response;
    TRITONBACKEND_Output* output;
    const int64_t shape[] = {1, 1};
    void* buffer;
    auto memory = TRITONSERVER_MEMORY_CPU;
    int64_t device = 0;
    Check(TRITONBACKEND_ResponseNew(&response, request));
    Check(
        TRITONBACKEND_ResponseOutput(response, &output, "OUT", TRITONSERVER_TYPE_INT32, shape, 2));
    Check(TRITONBACKEND_OutputBuffer(output, &buffer, 4, &memory, &device));
    static_cast<volatile int32_t*>(buffer)[1] = 1;
  }
}

void LogHook(const char* hook, const std::string& subject) {
  Log("probe hook " + std::string(hook) + " of " + subject + ";");
}

}  // namespace

TRITONSERVER_Error* TRITONBACKEND_Initialize(TRITONBACKEND_Backend* backend) {
  return Guard([&] {
    static char state[] = "set in Initialize";
    Check(TRITONBACKEND_BackendSetState(backend, state));
  });
}

TRITONSERVER_Error* TRITONBACKEND_GetBackendAttribute(TRITONBACKEND_Backend*,
                                                      TRITONBACKEND_BackendAttribute* attributes) {
  return TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(
      attributes, TRITONSERVER_INSTANCEGROUPKIND_CPU, 0, nullptr, 0);
}

TRITONSERVER_Error* TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* model) {
  return Guard([&] {
    const std::string name = NameOf(model);
    LogHook("ModelInitialize", name);
    if (name == "bad_model") throw Error(TRITONSERVER_ERROR_INVALID_ARG, "probe refused the model");
    if (name == "crashes_at_load") Misbehave("segfault", nullptr);
    if (name == "measured") Check(TRITONBACKEND_ModelSetState(model, new Metrics));
    if (name == "weighed") ReportMemory(TRITONBACKEND_ModelReportMemoryUsage, model, "0 0 1000");
    if (name == "completed" && Get(TRITONBACKEND_ModelAutoCompleteConfig, model)) {
      TRITONSERVER_Message* config;
      Check(TRITONSERVER_MessageNewFromSerializedJson(&config, kCompletedConfig.data(),
                                                      kCompletedConfig.size()));
      const Owned<TRITONSERVER_Message, TRITONSERVER_MessageDelete> owner(config);
      Check(TRITONBACKEND_ModelSetConfig(model, 1, config));
    }
  });
}

TRITONSERVER_Error* TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* model) {
  return Guard([&] {
    delete static_cast<Metrics*>(Get(TRITONBACKEND_ModelState, model));
    LogHook("ModelFinalize", NameOf(model));
  });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance* instance) {
  return Guard([&] {
    const std::string name = NameOf(Get(TRITONBACKEND_ModelInstanceModel, instance));
    LogHook("InstanceInitialize", name);
    if (name == "bad_instance")
      throw Error(TRITONSERVER_ERROR_INTERNAL, "probe refused the instance");
    if (name == "weighed")
      ReportMemory(TRITONBACKEND_ModelInstanceReportMemoryUsage, instance, "2 1 30 0 0 20");
    Check(TRITONBACKEND_ModelInstanceSetState(instance, new Threads));
  });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance* instance) {
  return Guard([&] {
    if (auto* threads = static_cast<Threads*>(Get(TRITONBACKEND_ModelInstanceState, instance))) {
      for (auto& thread : *threads) thread.join();
      delete threads;
    }
    LogHook("InstanceFinalize", NameOf(Get(TRITONBACKEND_ModelInstanceModel, instance)));
  });
}

// The first request's action says what becomes of the batch as a whole.
TRITONSERVER_Error* TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance,
                                                       TRITONBACKEND_Request** requests,
                                                       uint32_t count) {
  const std::string action = Text(requests[0], "do");
  Misbehave(action, requests[0]);
  if (action == "refuse the batch") {
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_UNAVAILABLE, "probe refused the batch");
  }
  if (action == "iterate") return Guard([&] { Iterate(requests[0]); });
  if (action == "drop")
    return TRITONBACKEND_RequestRelease(requests[0], TRITONSERVER_REQUEST_RELEASE_ALL);
  auto* threads = static_cast<Threads*>(Get(TRITONBACKEND_ModelInstanceState, instance));
  if (action.rfind("stream", 0) == 0) {
    for (uint32_t i = 0; i < count; ++i) threads->push_back(Stream(instance, requests[i]));
    return nullptr;
  }
  auto answer = [instance, count, kept = std::vector(requests, requests + count)]() mutable {
    Batch batch(instance, kept.data(), count);
    for (uint32_t i = 0; i < count; ++i) {
      batch.Answer(i,
                   [&](auto* response) { ActAndReport({instance, kept[i], response, count, {}}); });
    }
  };
  if (Find(requests[0], "later")) {
    threads->emplace_back(answer);
  } else {
    answer();
  }
  return nullptr;
}
