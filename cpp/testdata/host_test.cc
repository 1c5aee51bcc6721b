// The orders of calls that backends are allowed, and the mistakes that they make. The sanitizers
// judge who frees what.
#include <cstring>
#include <future>
#include <thread>

#include "rig.h"

namespace test {

constexpr uint32_t kFinal = TRITONSERVER_RESPONSE_COMPLETE_FINAL;
constexpr auto kHost = TRITONSERVER_MEMORY_CPU, kCard = TRITONSERVER_MEMORY_GPU;
constexpr auto kByte = TRITONSERVER_TYPE_UINT8;

void put(TRITONBACKEND_Response* response, const char* name, const std::string& value,
         TRITONSERVER_MemoryType where = kHost) {
  TRITONBACKEND_Output* output;
  void* buffer;
  int64_t device = 0, size = value.size();
  OK(TRITONBACKEND_ResponseOutput(response, &output, name, kByte, &size, 1));
  OK(TRITONBACKEND_OutputBuffer(output, &buffer, size, &where, &device));
  std::memcpy(buffer, value.data(), size);
}

TRITONBACKEND_Response* response_to(Request request, const std::string& a,
                                    TRITONSERVER_MemoryType where = kHost) {
  TRITONBACKEND_Response* response;
  OK(TRITONBACKEND_ResponseNew(&response, request));
  put(response, "A", a, where);
  return response;
}

Err send(Request request, const std::string& a, uint32_t flags = kFinal) {
  return TRITONBACKEND_ResponseSend(response_to(request, a), flags, nullptr);
}

Err release(Request request) {
  return TRITONBACKEND_RequestRelease(request, TRITONSERVER_REQUEST_RELEASE_ALL);
}
Err reschedule(Request request) {
  return TRITONBACKEND_RequestRelease(request, TRITONSERVER_REQUEST_RELEASE_RESCHEDULE);
}

std::string input_of(Request request, const char* name = "IN") {
  TRITONBACKEND_Input* input;
  const void* data;
  uint64_t size;
  TRITONSERVER_MemoryType where = kCard;
  int64_t device;
  OK(TRITONBACKEND_RequestInput(request, name, &input));
  OK(TRITONBACKEND_InputBuffer(input, 0, &data, &size, &where, &device));
  CHECK(where == kHost || name == std::string("S_IN"));
  return {static_cast<const char*>(data), size};
}

void echo(Request request) {
  OK(send(request, input_of(request)));
  OK(release(request));
}

void a_plain_batch_makes_no_callback() {
  Rig rig;
  rig.run(
      2, [](Request* requests, uint32_t) { return echo(requests[1]), echo(requests[0]), nullptr; });
  SAW("returned 2 A=yes final", "returned 1 A=yes final");
  rig.borrowed = true;
  rig.run(echo);
  SAW("returned 1 A=yes final", "returned 1 released");
}

void a_request_outlasts_its_execution() {
  Rig rig;
  Request kept;
  rig.run([&](Request request) { kept = request; });
  SAW();
  std::thread(echo, kept).join();
  SAW("delivered 1 A=yes final");
}

void a_factory_outlasts_its_request_and_its_instance() {
  TRITONBACKEND_ResponseFactory* factory;
  {
    Rig rig(kDecoupled);
    rig.borrowed = true;
    rig.run([&](Request request) {
      OK(TRITONBACKEND_ResponseFactoryNew(&factory, request));
      OK(send(request, "first", 0));
      OK(release(request));
    });
    SAW("delivered 1 A=first", "delivered 1 released");
    OK(TRITONBACKEND_ResponseFactorySendFlags(factory, kFinal));
    SAW("delivered 1 final");
  }
  FAILS(TRITONBACKEND_ResponseFactorySendFlags(factory, kFinal), "final response already");
  OK(TRITONBACKEND_ResponseFactoryDelete(factory));
  SAW();
}

void every_request_ends_once() {
  Rig rig;
  rig.run([](Request request) { OK(release(request)); });
  SAW("returned 1 error(the backend released the request) final");
  rig.run([](Request request) {
    OK(send(request, "unflagged", 0));
    OK(release(request));
    FAILS(release(request), "released already");
  });
  SAW("returned 1 A=unflagged final");
  rig.run([](Request request) {
    OK(send(request, "one", 0));
    OK(send(request, "two"));
    FAILS(send(request, "three"), "final response already");
    OK(release(request));
  });
  SAW("returned 1 error(the backend sent more than one r) final");
}

void a_failed_execution_gives_back_what_is_left() {
  Rig rig;
  rig.borrowed = true;
  rig.run(2, [](Request* requests, uint32_t) -> Err {
    echo(requests[0]);
    requests[1] = nullptr;
    throw std::runtime_error("oh");
  });
  SAW("returned 1 A=yes final", "returned 1 released",
      "returned 2 error(uncaught exception: oh) final", "returned 2 released");
  rig.borrowed = false;
  rig.run(1, [](Request* requests, uint32_t) {
    return echo(requests[0]), TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, "late");
  });
  SAW("log the backend failed after it had answered its requests: late", "returned 1 A=yes final");
}

void a_card_s_memory_goes_back_whatever_happens() {
  Rig rig;
  rig.wanted = {text("A")};
  rig.run([](Request request) {
    OK(TRITONBACKEND_ResponseDelete(response_to(request, "deleted", kCard)));
    TRITONBACKEND_Response* response = response_to(request, "sent", kCard);
    put(response, "B", "not wanted", kCard);
    TRITONBACKEND_Output* output;
    FAILS(TRITONBACKEND_ResponseOutput(response, &output, "C", kByte, nullptr, 0), "output 'C'");
    OK(TRITONBACKEND_ResponseSend(response, kFinal, nullptr));
    OK(release(request));
  });
  SAW("returned 1 A=sent@card final");
  rig.run([](Request request) {
    Err error = TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, "kept");
    OK(TRITONBACKEND_ResponseSend(response_to(request, "failed", kCard), kFinal, error));
    FAILS(error, "kept");
    OK(release(request));
  });
  SAW("returned 1 error(kept) final");

  for (const auto where : {kHost, TRITONSERVER_MEMORY_CPU_PINNED, kCard}) {
    void* buffer;
    OK(TRITONBACKEND_MemoryManagerAllocate(nullptr, &buffer, where, 0, 8));
    std::memset(buffer, 0, 8);
    OK(TRITONBACKEND_MemoryManagerFree(nullptr, buffer, where, 0));
    if (where == kCard)
      FAILS(TRITONBACKEND_MemoryManagerFree(nullptr, buffer, where, 0), "free already");
  }
}

TRITONBACKEND_State* new_state(Request request, const char* value) {
  TRITONBACKEND_State* state;
  void* buffer;
  TRITONSERVER_MemoryType where = kCard;
  int64_t device = 0;
  OK(TRITONBACKEND_StateNew(&state, request, "S", kByte, nullptr, 0));
  OK(TRITONBACKEND_StateBuffer(state, &buffer, 1, &where, &device));
  OK(TRITONBACKEND_StateBuffer(state, &buffer, std::strlen(value), &where, &device));
  std::memcpy(buffer, value, std::strlen(value));
  return state;
}

void a_state_counts_once_it_is_updated() {
  Rig rig(kStateful);
  rig.wanted = {text("A"), text("S")};
  rig.run([](Request request) {
    uint32_t count;
    OK(TRITONBACKEND_RequestOutputCount(request, &count));
    CHECK(count == 1);
    new_state(request, "dropped");
    echo(request);
  });
  SAW("returned 1 A=yes final");

  Request kept;
  rig.run([&](Request request) { kept = request; });
  OK(TRITONBACKEND_StateUpdate(new_state(kept, "replaced")));
  TRITONBACKEND_State* state = new_state(kept, "late");
  OK(send(kept, "early"));
  OK(TRITONBACKEND_StateUpdate(state));
  OK(release(kept));
  SAW("delivered 1 A=early S=late@card final");
}

void a_rescheduled_request_runs_again() {
  Rig(kDecoupled).run([](Request request) {
    FAILS(reschedule(request), "iterative_sequence");
    echo(request);
  });
  SAW("delivered 1 A=yes final");

  Request kept;
  std::promise<void> ended;
  int round = 0;
  {
    Rig rig(kDecoupled | kIterative);
    rig.run([&](Request request) {
      kept = request;
      OK(send(request, input_of(request), ++round == 3 ? kFinal : 0));
      if (round == 1) OK(reschedule(request));
      if (round == 3) OK(release(request)), ended.set_value();
    });
    SAW("delivered 1 A=yes", "delivered 1 A=no");
    OK(reschedule(kept));  // from outside an execution
    ended.get_future().wait();
  }
  SAW("delivered 1 A=no final");

  Rig(kIterative).run(1, [](Request* requests, uint32_t) {
    OK(reschedule(requests[0]));
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, "then failed");
  });
  SAW("delivered 1 error(then failed) final");

  world.cancelled = true;
  Rig(kDecoupled | kIterative).run([](Request request) { OK(reschedule(request)); });
  world.cancelled = false;
  SAW("delivered 1 error(the request was cancelled) final");
}

void what_fails_to_initialize_is_finalized() {
  neso_model* model;
  neso_model_spec spec{};
  std::string failing = "model";
  world.hook = [&](const std::string& name) {
    note(name);
    return name == failing
               ? TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_UNSUPPORTED, "API version too old")
               : nullptr;
  };
  FAILS(neso_model_open(&spec, &model), "too old");
  SAW("backend", "model", "~model", "~backend");
  failing = "backend";
  FAILS(neso_model_open(&spec, &model), "too old; Neso has version 1.19");
  SAW("backend", "~backend");
  world.hook = nullptr;
  spec.library = text("libm.so.6");
  FAILS(neso_model_open(&spec, &model), "does not export TRITONBACKEND_ModelInstanceExecute");
}

Err allocate_output(TRITONSERVER_ResponseAllocator*, const char* name, size_t size,
                    TRITONSERVER_MemoryType, int64_t, void*, void** buffer, void**,
                    TRITONSERVER_MemoryType* where, int64_t*) {
  if (name == std::string("refused"))
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_UNAVAILABLE, "no room");
  *buffer = std::malloc(size);
  *where = kHost;
  return nullptr;
}

Err free_output(TRITONSERVER_ResponseAllocator*, void* buffer, void*, size_t,
                TRITONSERVER_MemoryType, int64_t) {
  std::free(buffer);
  return nullptr;
}

void keep_response(TRITONSERVER_InferenceResponse* response, uint32_t flags, void* kept) {
  note(std::string(response ? "response" : "nothing") + (flags ? " final" : ""));
  static_cast<std::vector<TRITONSERVER_InferenceResponse*>*>(kept)->push_back(response);
}

void a_call_s_responses_outlast_its_request_and_its_allocator() {
  TRITONSERVER_InferenceRequest* request;
  TRITONSERVER_ResponseAllocator* allocator;
  std::vector<TRITONSERVER_InferenceResponse*> responses;
  OK(TRITONSERVER_ResponseAllocatorNew(&allocator, allocate_output, free_output, nullptr));
  OK(TRITONSERVER_InferenceRequestNew(&request, nullptr, "other", -1));
  FAILS(TRITONSERVER_ServerInferAsync(nullptr, request, nullptr), "SetResponseCallback");
  OK(TRITONSERVER_InferenceRequestSetResponseCallback(request, allocator, nullptr, keep_response,
                                                      &responses));
  const auto on_release = [](TRITONSERVER_InferenceRequest* request, uint32_t, void*) {
    note("release");
    OK(TRITONSERVER_InferenceRequestDelete(request));
  };
  OK(TRITONSERVER_InferenceRequestSetReleaseCallback(request, on_release, nullptr));
  OK(TRITONSERVER_InferenceRequestAddInput(request, "IN", kByte, nullptr, 0));
  OK(TRITONSERVER_InferenceRequestAppendInputData(request, "IN", "ab", 2, kHost, 0));
  OK(TRITONSERVER_InferenceRequestAppendInputData(request, "IN", "cd", 2, kCard, 0));

  world.refusal = "no such model";
  FAILS(TRITONSERVER_ServerInferAsync(nullptr, request, nullptr), "no such model");
  world.refusal = nullptr;
  OK(TRITONSERVER_ServerInferAsync(nullptr, request, nullptr));
  const neso_buffer& joined = world.call->request.inputs[0].buffer;
  CHECK(str({static_cast<char*>(joined.data), joined.size}) == "abcd");
  FAILS(TRITONSERVER_ServerInferAsync(nullptr, request, nullptr), "in flight");
  FAILS(TRITONSERVER_InferenceRequestDelete(request), "in flight");
  OK(TRITONSERVER_InferenceRequestCancel(request));
  SAW("card copy", "card copy", "cancel");

  char value[] = "xy";
  const neso_tensor outputs[] = {{text("OUT"), kByte, nullptr, 0, {value, 2, 0, 0, 0}},
                                 {text("refused"), kByte, nullptr, 0, {value, 2, 0, 0, 0}}};
  const uint64_t handle = world.call->request.handle;
  for (const neso_event& event :
       {neso_event{handle, NESO_RESPONSE, outputs, 1, nullptr, 0, nullptr},
        neso_event{handle, NESO_RESPONSE, outputs, 2, nullptr, 0, nullptr},
        neso_event{handle, NESO_FINAL, nullptr, 0, nullptr, 0, nullptr}}) {
    neso_respond(&event, 7);
  }
  SAW("response", "response", "release", "nothing final");
  value[0] = '-';
  OK(TRITONSERVER_ResponseAllocatorDelete(allocator));

  const char* name;
  TRITONSERVER_DataType type;
  const int64_t* shape;
  uint64_t rank;
  const void* data;
  size_t size;
  TRITONSERVER_MemoryType where;
  int64_t device, version;
  void* argument;
  OK(TRITONSERVER_InferenceResponseOutput(responses[0], 0, &name, &type, &shape, &rank, &data,
                                          &size, &where, &device, &argument));
  CHECK(name == std::string("OUT") && str({static_cast<const char*>(data), size}) == "xy");
  OK(TRITONSERVER_InferenceResponseModel(responses[0], &name, &version));
  CHECK(name == std::string("other") && version == 7);
  FAILS(TRITONSERVER_InferenceResponseError(responses[1]), "no room");
  for (TRITONSERVER_InferenceResponse* response : responses)
    OK(TRITONSERVER_InferenceResponseDelete(response));
}

void what_a_backend_does_not_write_is_zero() {
  Rig rig;
  for (int64_t size : {16, 500, 100'000}) {
    rig.run([&](Request request) {
      TRITONBACKEND_Response* response;
      TRITONBACKEND_Output* output;
      void* buffer;
      TRITONSERVER_MemoryType where = kHost;
      int64_t device = 0;
      OK(TRITONBACKEND_ResponseNew(&response, request));
      OK(TRITONBACKEND_ResponseOutput(response, &output, "A", kByte, &size, 1));
      OK(TRITONBACKEND_OutputBuffer(output, &buffer, size, &where, &device));
      OK(TRITONBACKEND_ResponseSend(response, kFinal, nullptr));
      OK(release(request));
    });
    SAW("returned 1 A=" + std::string(size, '\0') + " final");
  }
}

// A thread of the model's may be at work until the model is finalized.
void an_answered_request_outlasts_its_instance() {
  Rig rig(kDecoupled | kIterative);
  Request kept;
  rig.run([&](Request request) { OK(send(kept = request, "last")); });
  rig.close_instance();
  const char* name;
  OK(TRITONBACKEND_RequestOutputName(kept, 0, &name));
  CHECK(name == std::string("A"));
  FAILS(send(kept, "late"), "final response already");
  FAILS(reschedule(kept), "closing");
  OK(release(kept));
  SAW("delivered 1 A=last final");
}

void a_finalized_instance_is_not_asked_whether_it_is_ready() {
  Rig rig;
  world.hook = [](const std::string& name) { return note(name), nullptr; };
  OK(rig.ready());
  rig.close_instance();
  OK(rig.ready());
  world.hook = nullptr;
  SAW("ready");
}

void a_rescheduled_request_has_its_updated_state() {
  Rig rig(kDecoupled | kIterative | kStateful);
  int round = 0;
  rig.run([&](Request request) {
    note(input_of(request, "S_IN"));
    TRITONBACKEND_State* state = new_state(request, std::to_string(++round).c_str());
    if (round <= 2) OK(TRITONBACKEND_StateUpdate(state));
    if (round < 4) return OK(reschedule(request));
    OK(send(request, "end"));
    OK(release(request));
  });
  SAW("yes", "1", "2", "2", "delivered 1 A=end S=2@card final");
}

// Sizes on both sides of each of the arena's thresholds.
void outputs_of_any_size_are_whole() {
  Rig rig;
  for (size_t size = 0; size < 1500; size += 7) {
    const std::string a(size, 'a'), b(1500 - size, 'b');
    rig.run([&](Request request) {
      TRITONBACKEND_Response* response = response_to(request, a);
      put(response, "B", b);
      OK(TRITONBACKEND_ResponseSend(response, kFinal, nullptr));
      OK(release(request));
    });
    SAW("returned 1 A=" + a + " B=" + b + " final");
  }
}

}  // namespace test

int main() {
  using namespace test;
  start_server();
  a_plain_batch_makes_no_callback();
  a_request_outlasts_its_execution();
  a_factory_outlasts_its_request_and_its_instance();
  every_request_ends_once();
  a_failed_execution_gives_back_what_is_left();
  a_card_s_memory_goes_back_whatever_happens();
  a_state_counts_once_it_is_updated();
  a_rescheduled_request_runs_again();
  what_fails_to_initialize_is_finalized();
  a_call_s_responses_outlast_its_request_and_its_allocator();
  what_a_backend_does_not_write_is_zero();
  an_answered_request_outlasts_its_instance();
  a_finalized_instance_is_not_asked_whether_it_is_ready();
  a_rescheduled_request_has_its_updated_state();
  outputs_of_any_size_are_whole();
}
