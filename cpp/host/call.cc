#include "call.h"

#include <map>
#include <mutex>

#include "instance.h"
#include "trace.h"

namespace {

// A request that Go is working on, in the form that Go reads.
struct Call {
  explicit Call(TRITONSERVER_InferenceRequest& request) : request(request) {}
  neso::Error* prepare(uint64_t handle);
  neso::Error* join(const std::vector<neso_buffer>& pieces, neso_buffer* whole);

  TRITONSERVER_InferenceRequest& request;
  neso::Arena arena;
  neso_call description{};
  std::unique_ptr<TRITONSERVER_InferenceTrace> trace;  // a backend may report to it meanwhile
};

neso::Error* Call::join(const std::vector<neso_buffer>& pieces, neso_buffer* whole) {
  if (pieces.size() == 1) {
    *whole = pieces.front();
    return nullptr;
  }
  for (const neso_buffer& piece : pieces) whole->size += piece.size;
  whole->data = arena.bytes(whole->size);
  neso_buffer part = *whole;
  for (const neso_buffer& piece : pieces) {
    part.size = piece.size;
    if (neso::Error* error = neso::copy_bytes(part, piece)) return error;
    part.data = static_cast<char*>(part.data) + piece.size;
  }
  return nullptr;
}

neso::Error* Call::prepare(uint64_t handle) {
  using neso::text_of;
  description.model = text_of(request.model);
  description.version = request.version;
  if (const neso::Execution* execution = neso::Execution::current())
    description.instance = execution->instance().handle;

  neso_request& to = description.request;
  to.handle = handle;
  to.id = text_of(request.id);
  to.flags = request.flags;
  to.sequence_number = request.sequence_number;
  to.sequence_text = text_of(request.sequence_text);
  to.priority = request.priority;
  to.timeout_microseconds = request.timeout_microseconds;

  auto* outputs = arena.array<neso_text>(request.outputs.size());
  for (const std::string& name : request.outputs) outputs[to.output_count++] = text_of(name);
  to.outputs = outputs;

  auto* parameters = arena.array<neso_parameter>(request.parameters.size());
  for (const neso::CallParameter& parameter : request.parameters) {
    parameters[to.parameter_count++] = {text_of(parameter.key), parameter.type, parameter.bits,
                                        text_of(parameter.text)};
  }
  to.parameters = parameters;

  auto* inputs = arena.array<neso_tensor>(request.inputs.size());
  for (const neso::CallInput& input : request.inputs) {
    neso_tensor& tensor = inputs[to.input_count++];
    tensor = {text_of(input.name), input.type, input.shape.data(), input.shape.size(), {}};
    if (neso::Error* error = join(input.pieces, &tensor.buffer)) return error;
  }
  to.inputs = inputs;
  return nullptr;
}

// Handles are never used twice, so that a late cancellation cannot hit another call.
class Calls {
 public:
  uint64_t new_handle() { return ++last_handle_; }

  void add(uint64_t handle, std::unique_ptr<Call> call) {
    const std::lock_guard lock(mutex_);
    open_[handle] = std::move(call);
  }

  Call* find(uint64_t handle) {
    const std::lock_guard lock(mutex_);
    const auto entry = open_.find(handle);
    return entry == open_.end() ? nullptr : entry->second.get();
  }

  void remove(uint64_t handle) {
    const std::lock_guard lock(mutex_);
    open_.erase(handle);
  }

 private:
  std::atomic<uint64_t> last_handle_{0};
  std::mutex mutex_;
  std::map<uint64_t, std::unique_ptr<Call>> open_;
};

// Never destroyed, as a backend's threads may outlast the process's destructors.
Calls& calls() {
  static Calls* calls = new Calls;
  return *calls;
}

neso::Error* start_call(TRITONSERVER_InferenceRequest& request,
                        std::unique_ptr<TRITONSERVER_InferenceTrace> trace) try {
  const uint64_t handle = calls().new_handle();
  auto call = std::make_unique<Call>(request);
  if (neso::Error* error = call->prepare(handle)) return error;
  call->description.traced_parent = trace ? trace->request : 0;
  call->trace = std::move(trace);
  const neso_call* description = &call->description;
  calls().add(handle, std::move(call));
  request.cancelled = false;
  request.call = handle;
  // After a success, the call and the request may be gone at any moment.
  neso::Error* error = neso::from_go(neso::go.call(description));
  if (error) calls().remove(handle);
  return error;
} catch (...) {
  return neso::caught();
}

template <typename Function, typename Object>
void notify(const char* which, Function* callback, Object* object, uint32_t flags,
            void* argument) noexcept try {
  if (callback) callback(object, flags, argument);
} catch (...) {
  neso::report(which, neso::caught());
}

void respond_to_call(const neso_event& event, int64_t version) noexcept {
  Call* call = calls().find(event.handle);
  if (!call) return;
  TRITONSERVER_InferenceRequest& request = call->request;
  const neso::Recipient recipient = request.recipient;
  const bool has_response = event.flags & NESO_RESPONSE;
  TRITONSERVER_InferenceResponse* response =
      has_response ? neso::make_response(request, event, version) : nullptr;
  const bool final = event.flags & NESO_FINAL;
  const auto trace = final ? std::move(call->trace) : nullptr;  // it outlasts the callbacks
  if (final) {
    // The release comes first, since callers tend to free what it needs once they have their
    // answer.
    calls().remove(event.handle);
    const auto release = request.release;
    void* argument = request.release_argument;
    request.in_flight = false;
    notify("a request's release callback", release, &request, TRITONSERVER_REQUEST_RELEASE_ALL,
           argument);
  }
  if (response || final) {
    notify("a request's response callback", recipient.respond, response,
           final ? TRITONSERVER_RESPONSE_COMPLETE_FINAL : 0, recipient.argument);
  }
}

}  // namespace

void neso_respond(const neso_event* event, int64_t version) { respond_to_call(*event, version); }

TRITONSERVER_Error* TRITONSERVER_ServerInferAsync(TRITONSERVER_Server*,
                                                  TRITONSERVER_InferenceRequest* request,
                                                  TRITONSERVER_InferenceTrace* trace) {
  std::unique_ptr<TRITONSERVER_InferenceTrace> taken(trace);
  if (!request->recipient.respond || !request->recipient.allocator) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the request to model '%s' has no allocator and response callback; call "
                      "TRITONSERVER_InferenceRequestSetResponseCallback first",
                      request->model.c_str());
  }
  if (request->in_flight.exchange(true)) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the request to model '%s' is still in flight; wait for its release callback "
                      "before using it again",
                      request->model.c_str());
  }
  neso::Error* error = start_call(*request, std::move(taken));
  if (error) request->in_flight = false;
  return error;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestCancel(TRITONSERVER_InferenceRequest* request) {
  const uint64_t handle = request->call;
  if (!handle)
    return neso::fail(TRITONSERVER_ERROR_INTERNAL,
                      "a request cannot be cancelled before TRITONSERVER_ServerInferAsync");
  request->cancelled = true;
  neso::go.cancel_call(handle);
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestIsCancelled(TRITONSERVER_InferenceRequest* request,
                                                             bool* cancelled) {
  *cancelled = request->cancelled;
  return nullptr;
}
