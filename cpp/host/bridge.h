// The interface between libtritonserver.so and the Go worker that opens it. It is internal:
// both sides are of one release, which neso_start checks.
//
// Every field takes 8 bytes, so a Go struct with the same fields has the same layout. Data
// types, memory types, parameter types, instance kinds, log levels, request flags and error
// codes have the numbers of tritonserver.h. Unless a comment says otherwise, whatever an
// argument points to is needed only until the call returns. Any thread may call anything.
#ifndef NESO_BRIDGE_H
#define NESO_BRIDGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { NESO_BRIDGE_VERSION = 2 };

// Laid out as a Go string: there need be no NUL at the end.
typedef struct {
  const char* data;
  uint64_t size;
} neso_text;

// Null is success. Whoever is returned an error deletes it. Go makes one with neso_error_new.
typedef struct {
  uint64_t code;
  neso_text message;
} neso_error;

typedef struct {
  void* data;
  uint64_t size;
  uint64_t memory_type;
  int64_t device;
  // Go's name for the memory, or 0 if Go keeps nothing alive for it.
  uint64_t token;
} neso_buffer;

typedef struct {
  neso_text name;
  uint64_t type;
  const int64_t* shape;
  uint64_t rank;
  neso_buffer buffer;
} neso_tensor;

// Beyond tritonserver.h's types. A backend sees it as an INT, or as a STRING if it is too large.
enum { NESO_PARAMETER_UINT = 100 };

typedef struct {
  neso_text key;
  uint64_t type;
  uint64_t bits;  // of an INT, a UINT, a BOOL or a DOUBLE
  neso_text text;
} neso_parameter;

typedef struct {
  uint64_t handle;  // the maker's name for the request, which responses repeat; never 0
  neso_text id;
  const neso_tensor* inputs;
  uint64_t input_count;
  const neso_text* outputs;  // none means all; the library drops any other that a backend sends
  uint64_t output_count;
  const neso_parameter* parameters;
  uint64_t parameter_count;
  uint64_t flags;
  uint64_t sequence_number;
  neso_text sequence_text;  // if not empty, it stands for the number
  uint64_t priority;
  uint64_t timeout_microseconds;
  uint64_t traced;
  neso_text trace_context;  // empty unless the trace is OpenTelemetry's
} neso_request;

enum {
  NESO_RESPONSE = 1,  // there are outputs, parameters or an error to pass on
  NESO_FINAL = 2,     // each request gets exactly one, whatever the backend does
  NESO_RELEASED = 4,  // see neso_execute; it may come before or after NESO_FINAL
};

typedef struct {
  uint64_t handle;
  uint64_t flags;
  // From a backend: an output with a token is Go's again. One without is on the host, and is
  // copied.
  const neso_tensor* outputs;
  uint64_t output_count;
  const neso_parameter* parameters;
  uint64_t parameter_count;
  const neso_error* error;  // borrowed
} neso_event;

// A request that a backend makes.
typedef struct {
  neso_request request;
  neso_text model;
  int64_t version;
  uint64_t instance;       // the handle of the one that this thread is executing, or 0
  uint64_t traced_parent;  // the handle of the request whose trace it continues, or 0
} neso_call;

// What `ask` is asked. `model`, `version` and `text` are set where a comment names them.
enum {
  NESO_ASK_CONFIG = 1,          // answer: this model's configuration as it stands, in Triton's JSON
  NESO_ASK_SET_CONFIG = 2,      // text: the configuration as the backend completed it
  NESO_ASK_MODEL_READY = 3,     // model, version; number: 1 if so
  NESO_ASK_MODEL_CONFIG = 4,    // model, version; answer: Triton's JSON
  NESO_ASK_MODEL_METADATA = 5,  // model, version; answer: JSON
  NESO_ASK_MODEL_STATISTICS = 6,  // model (empty for all), version; answer: JSON
  NESO_ASK_MODEL_DECOUPLED = 7,   // model, version; number: 1 if so
  NESO_ASK_MODEL_BATCHES = 8,     // model, version; number: 1 if max_batch_size is positive
  NESO_ASK_LOAD = 9,     // model, parameters: "config" (STRING) and "file:PATH" (BYTES), in `text`
  NESO_ASK_UNLOAD = 10,  // model; number, on the way in: 1 for its dependents too
  NESO_ASK_SERVER_READY = 11,     // number: 1 if so
  NESO_ASK_SERVER_METADATA = 12,  // answer: JSON
  NESO_ASK_INDEX = 13,            // number, on the way in: 1 for ready models only; answer: JSON
  NESO_ASK_LABEL = 14,  // model, version, text: an output; number, on the way in: a class; answer
};

typedef struct {
  uint64_t what;
  neso_text model;
  int64_t version;
  neso_text text;
  const neso_parameter* parameters;
  uint64_t parameter_count;
  uint64_t number;
  void* answer;  // for neso_answer
} neso_question;

enum {
  NESO_FAMILY_NEW = 1,  // kind, name, description; sets family
  NESO_FAMILY_DELETE = 2,
  NESO_METRIC_NEW = 3,  // family, labels, buckets; sets metric
  NESO_METRIC_DELETE = 4,
  NESO_METRIC_INCREMENT = 5,  // value, and likewise the next two
  NESO_METRIC_SET = 6,
  NESO_METRIC_OBSERVE = 7,
  NESO_METRIC_VALUE = 8,  // sets value
};

// The library has checked that the operation suits the kind, and that a counter does not fall.
typedef struct {
  uint64_t operation;
  uint64_t family;
  uint64_t metric;
  double value;
  uint64_t kind;
  neso_text name;
  neso_text description;
  const neso_parameter* labels;
  uint64_t label_count;
  const double* buckets;
  uint64_t bucket_count;
} neso_metric;

enum { NESO_SUCCEEDED = 0, NESO_FAILED = 1, NESO_EMPTY = 2, NESO_CANCELLED = 3 };

// What a backend reports of one response.
typedef struct {
  uint64_t place;  // among the reports for its request, from 0
  uint64_t outcome;
  uint64_t infer_nanoseconds;
  uint64_t output_nanoseconds;
} neso_response_report;

// What Go does for the library. No lock of the library's is held during `log`, `ask` or `call`.
typedef struct {
  uint64_t version;     // NESO_BRIDGE_VERSION
  uint64_t log_levels;  // bit N is set if level N is logged

  void (*log)(uint64_t level, const neso_text* file, uint64_t line, const neso_text* message);
  // Takes events that neso_execute does not return. It may block, to hold back a stream. Calls
  // for one request do not overlap, except for one that says only NESO_RELEASED.
  void (*deliver)(const neso_event* events, uint64_t count);
  // Returns 1 if nobody wants the request any more. The question may cross its NESO_FINAL.
  uint64_t (*cancelled)(uint64_t handle);

  // Sets data and token, given the rest, or leaves data null to have the library use its own heap.
  // `output` is 1 for a response's tensor, which may be on the host though a card was asked for.
  neso_error* (*allocate)(neso_buffer* buffer, uint64_t output);
  void (*free)(uint64_t token);
  // Copies from->size bytes, of which at least one side is on a card, and waits for them.
  neso_error* (*copy)(const neso_buffer* to, const neso_buffer* from);

  neso_error* (*ask)(neso_question* question);
  neso_error* (*metric)(neso_metric* operation);
  // Starts a call without waiting for it. Unless it fails, Go owes neso_respond a final event, and
  // may use all that `call` points to until then.
  neso_error* (*call)(const neso_call* call);
  // The final event is still owed. The call may have ended already.
  void (*cancel_call)(uint64_t handle);

  // `last` says that the request is over, so its counts are due. With that, `report` may be null.
  void (*responded)(const neso_response_report* report, uint64_t last);
  // Replaces what an instance, or the model if that is 0, says that it holds. There is no `data`.
  void (*holds)(uint64_t instance, const neso_buffer* memory, uint64_t count);
  // Adds to a request's trace, at a time of the steady clock. The request may have ended.
  void (*activity)(uint64_t handle, const neso_text* name, uint64_t nanoseconds);
} neso_server;

typedef struct {
  neso_text backend_name;
  neso_text library;            // the file
  neso_text backend_directory;  // the folder that the backend is told is its own
  neso_text backend_config;     // {"cmdline":{...}}
  neso_text name;
  uint64_t version;
  neso_text directory;
  uint64_t auto_complete;
} neso_model_spec;

typedef struct {
  uint64_t kind;
  uint64_t count;
  const uint64_t* devices;
  uint64_t device_count;
} neso_group;

// What a backend said of itself. It is valid until the model is closed.
typedef struct {
  const neso_group* preferred_groups;
  uint64_t preferred_group_count;
  uint64_t parallel_instance_loading;
  uint64_t device_blocking;  // the instances on one card are to take turns
  uint64_t has_ready_hook;
  uint64_t has_batching_hooks;  // of a custom batching strategy, which the library never calls
} neso_attributes;

typedef struct {
  neso_text input;
  neso_text output;
} neso_state;

typedef struct {
  neso_text kind;
  int64_t id;
} neso_secondary_device;

typedef struct {
  uint64_t handle;  // Go's name for the instance; never 0
  neso_text name;
  uint64_t kind;
  int64_t device;
  uint64_t passive;
  neso_text host_policy;  // {"NAME":{...}}
  const neso_text* profiles;
  uint64_t profile_count;
  const neso_secondary_device* secondary_devices;
  uint64_t secondary_device_count;
  uint64_t decoupled;
  const neso_text* outputs;  // the configuration's
  uint64_t output_count;
  // A state arrives as an input, and leaves as an output of the final event.
  const neso_state* states;
  uint64_t state_count;
  // If set, the backend may reschedule a request, which the library then executes again.
  uint64_t iterative;
  const neso_tensor* not_starting;  // the START control's value for false, or null if there is none
} neso_instance_spec;

// What an execution left. It is valid until the instance's next neso_execute or its close.
typedef struct {
  const neso_event* events;
  uint64_t event_count;
  // As the backend reported them, in nanoseconds from the start of neso_execute; 0 and 0 if it did
  // not.
  uint64_t compute_start;
  uint64_t compute_end;
} neso_outcome;

typedef struct neso_model neso_model;
typedef struct neso_instance neso_instance;

// Comes first. The library keeps a copy of `server`.
neso_error* neso_start(const neso_server* server);

neso_error* neso_error_new(uint64_t code, const char* message, uint64_t size);
void neso_error_delete(neso_error* error);
void neso_answer(neso_question* question, const char* text, uint64_t size);

// Opens the library, and initializes its backend and the model. A process has one model at a time.
neso_error* neso_model_open(const neso_model_spec* spec, neso_model** model);
const neso_attributes* neso_model_attributes(neso_model* model);
// Finalizes the model and the backend, after the instances. The model is gone even after an error.
neso_error* neso_model_close(neso_model* model);

neso_error* neso_instance_open(neso_model* model, const neso_instance_spec* spec,
                               neso_instance** instance);
// May cross the instance's close, or follow it while the model is open.
neso_error* neso_instance_ready(neso_instance* instance);
neso_error* neso_instance_close(neso_instance* instance);

// Runs a batch. An input without a token must be on the host, and is copied. One with a token is
// borrowed, and its request gets a NESO_RELEASED once the backend is done with it. Other requests
// get none.
//
// What a model that is not decoupled sends from this thread is returned, so a plain batch makes no
// callback. All else goes to `deliver`, at once.
const neso_outcome* neso_execute(neso_instance* instance, const neso_request* requests,
                                 uint64_t count);

// Passes on one response to a call, in order, and runs the backend's callbacks, which may block.
// A model that is not decoupled answers with one event, of NESO_RESPONSE and NESO_FINAL.
// Outputs are copied, and their tokens ignored. `version` is that of the model that answered, or
// -1.
void neso_respond(const neso_event* event, int64_t version);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
