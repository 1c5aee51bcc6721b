// Both neighbours of the host library in one program: a stand-in for Go, which records what it
// is told, and a backend whose hooks each test sets.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "host/bridge.h"
#include "triton/core/tritonbackend.h"

using Err = TRITONSERVER_Error*;
using Request = TRITONBACKEND_Request*;
using Lines = std::vector<std::string>;

inline void check(bool holds, const std::string& what, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: %s\n", line, what.c_str());
  std::_Exit(1);
}

// Deletes the error. Success is "".
inline std::string said(neso_error* error) {
  if (!error) return "";
  std::string message(error->message.data, error->message.size);
  neso_error_delete(error);
  return message;
}
inline std::string said(Err error) { return said(reinterpret_cast<neso_error*>(error)); }

inline void check_error(const std::string& got, const std::string& part, int line) {
  check(part.empty() ? got.empty() : got.find(part) != got.npos, "the error is '" + got + "'",
        line);
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check_error(said(call), "", __LINE__)
#define FAILS(call, part) check_error(said(call), part, __LINE__)
// What has happened since the last time, in order.
#define SAW(...) saw({__VA_ARGS__}, __LINE__)

inline neso_text text(const char* s) { return {s, std::char_traits<char>::length(s)}; }
inline std::string str(neso_text t) { return t.size ? std::string(t.data, t.size) : ""; }

inline struct {
  std::mutex mutex;
  Lines seen;
  int card_buffers = 0;
  bool cancelled = false;
  const char* refusal = nullptr;  // of a call
  const neso_call* call = nullptr;
  std::function<Err(Request*, uint32_t)> execute;
  std::function<Err(const std::string&)> hook;
} world;

inline void note(const std::string& line) {
  const std::lock_guard lock(world.mutex);
  world.seen.push_back(line);
}

inline void saw(const Lines& expected, int line) {
  const std::lock_guard lock(world.mutex);
  std::string got = "saw";
  for (const std::string& seen : world.seen) got += "\n  " + seen;
  check(world.seen == expected, got, line);
  world.seen.clear();
}

// The card is the heap, and a token is its address.
inline void free_card(uint64_t token) {
  std::free(reinterpret_cast<void*>(token));
  world.card_buffers--;
}

inline void record(const char* route, const neso_event* events, uint64_t count) {
  for (const neso_event* event = events; event < events + count; event++) {
    std::string line = route + (" " + std::to_string(event->handle));
    for (const neso_tensor* output = event->outputs; output < event->outputs + event->output_count;
         output++) {
      const neso_buffer& buffer = output->buffer;
      line += " " + str(output->name) + "=" + str({static_cast<char*>(buffer.data), buffer.size});
      if (buffer.token) free_card(buffer.token), line += "@card";
    }
    if (event->error) line += " error(" + str(event->error->message).substr(0, 32) + ")";
    if (event->flags & NESO_FINAL) line += " final";
    if (event->flags & NESO_RELEASED) line += " released";
    note(line);
  }
}

inline void start_server() {
  neso_server server{};
  server.version = NESO_BRIDGE_VERSION + 1;
  FAILS(neso_start(&server), "neso runtime install");
  server.version = NESO_BRIDGE_VERSION;
  server.log_levels = 1 << TRITONSERVER_LOG_ERROR;
  server.log = [](uint64_t, const neso_text*, uint64_t, const neso_text* message) {
    note("log " + str(*message));
  };
  server.deliver = [](const neso_event* events, uint64_t count) {
    record("delivered", events, count);
  };
  server.cancelled = [](uint64_t) -> uint64_t { return world.cancelled; };
  server.allocate = [](neso_buffer* buffer, uint64_t) -> neso_error* {
    if (buffer->memory_type != TRITONSERVER_MEMORY_GPU) return nullptr;
    buffer->data = std::malloc(buffer->size);
    buffer->token = reinterpret_cast<uint64_t>(buffer->data);
    world.card_buffers++;
    return nullptr;
  };
  server.free = free_card;
  server.copy = [](const neso_buffer* to, const neso_buffer* from) -> neso_error* {
    note("card copy");
    __builtin_memcpy(to->data, from->data, from->size);
    return nullptr;
  };
  server.call = [](const neso_call* call) -> neso_error* {
    world.call = call;
    return world.refusal ? neso_error_new(TRITONSERVER_ERROR_NOT_FOUND, world.refusal,
                                          text(world.refusal).size)
                         : nullptr;
  };
  server.cancel_call = [](uint64_t) { note("cancel"); };
  OK(neso_start(&server));
}

inline Err run_hook(const char* name) { return world.hook ? world.hook(name) : nullptr; }
Err TRITONBACKEND_Initialize(TRITONBACKEND_Backend*) { return run_hook("backend"); }
Err TRITONBACKEND_Finalize(TRITONBACKEND_Backend*) { return run_hook("~backend"); }
Err TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model*) { return run_hook("model"); }
Err TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model*) { return run_hook("~model"); }
extern "C" Err TRITONBACKEND_ModelInstanceReady(TRITONBACKEND_ModelInstance*) {
  return run_hook("ready");
}
Err TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance*, Request* requests,
                                       uint32_t count) {
  return world.execute(requests, count);
}

enum Trait { kDecoupled = 1, kStateful = 2, kIterative = 4 };

// An instance with the outputs A and B, and perhaps the state S.
class Rig {
 public:
  explicit Rig(int traits = 0) {
    const neso_model_spec model{};  // with no file name, the library is this program
    OK(neso_model_open(&model, &model_));
    const neso_text outputs[] = {text("B"), text("A")};
    const neso_state state{text("S_IN"), text("S")};
    char no[] = "no";
    const neso_tensor not_starting{
        text("IN"), TRITONSERVER_TYPE_UINT8, nullptr, 0, {no, 2, 0, 0, 0}};
    neso_instance_spec spec{};
    spec.handle = 1;
    spec.outputs = outputs;
    spec.output_count = 2;
    spec.decoupled = (traits & kDecoupled) != 0;
    spec.states = &state;
    spec.state_count = (traits & kStateful) != 0;
    spec.iterative = (traits & kIterative) != 0;
    spec.not_starting = &not_starting;
    OK(neso_instance_open(model_, &spec, &instance_));
  }

  ~Rig() {
    if (open_) close_instance();
    OK(neso_model_close(model_));
    CHECK(world.card_buffers == 0);
  }

  void close_instance() {
    OK(neso_instance_close(instance_));
    open_ = false;
  }
  neso_error* ready() { return neso_instance_ready(instance_); }

  // The requests have handles from 1, and the inputs IN and S_IN, which say "yes".
  void run(uint64_t count, std::function<Err(Request*, uint32_t)> execute) {
    world.execute = execute;
    std::string copied = "yes";
    static char kept[] = "yes";
    const neso_tensor input{text("IN"),
                            TRITONSERVER_TYPE_UINT8,
                            nullptr,
                            0,
                            {borrowed ? kept : copied.data(), 3, 0, 0, borrowed}};
    neso_tensor inputs[] = {input, input};
    inputs[1].name = text("S_IN");
    std::vector<neso_request> requests(count);
    for (uint64_t i = 0; i < count; i++) {
      requests[i].handle = i + 1;
      requests[i].inputs = inputs;
      requests[i].input_count = 2;
      requests[i].outputs = wanted.data();
      requests[i].output_count = wanted.size();
    }
    const neso_outcome* outcome = neso_execute(instance_, requests.data(), count);
    record("returned", outcome->events, outcome->event_count);
  }

  void run(std::function<void(Request)> execute) {
    run(1, [execute](Request* requests, uint32_t) { return execute(requests[0]), nullptr; });
  }

  bool borrowed = false;
  std::vector<neso_text> wanted;

 private:
  neso_model* model_;
  neso_instance* instance_;
  bool open_ = true;
};
