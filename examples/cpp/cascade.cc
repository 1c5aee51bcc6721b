// Business logic in C++: a small classifier answers when it is sure, and a large one otherwise.
#include <algorithm>
#include <exception>

#include "backend.h"
#include "call.h"

using namespace example;

namespace {

constexpr char kSmall[] = "small";
constexpr char kLarge[] = "large";
constexpr float kSure = 0.9f;

// What a model keeps from one batch to the next. Its instances share it.
struct Cascade {
  TRITONSERVER_Server* server = nullptr;
  Allocator allocator = NewHeapAllocator();

  std::unique_ptr<Call> Ask(const char* model, TRITONBACKEND_Request* request) const {
    return std::unique_ptr<Call>(
        new Call(server, allocator, model, {{"INPUT0", Input(request, "INPUT0")}}));
  }
};

// Whether each row of scores has a clear winner.
bool IsSure(const Tensor& scores) {
  if (scores.type != TRITONSERVER_TYPE_FP32 || scores.shape.size() != 2) {
    throw Error(TRITONSERVER_ERROR_INTERNAL, "the small model must give rows of FP32 scores");
  }
  const auto values = scores.Values<float>();
  for (auto row = values.begin(); row != values.end(); row += scores.shape[1]) {
    if (*std::max_element(row, row + scores.shape[1]) < kSure) return false;
  }
  return true;
}

// One request's way through the cascade.
struct Job {
  const char* model = kSmall;
  std::unique_ptr<Call> call;
  std::exception_ptr failure;

  // Keeps a failure for the response, and skips the steps after it.
  template <typename Step>
  void Try(Step&& step) {
    try {
      if (!failure) step();
    } catch (...) {
      failure = std::current_exception();
    }
  }
};

// Each stage starts all of its calls before the next waits for one, so the classifiers get batches.
void Run(const Cascade& cascade, TRITONBACKEND_ModelInstance* instance,
         TRITONBACKEND_Request** requests, uint32_t count) {
  std::vector<Job> jobs(count);
  Batch batch(instance, requests, count);
  for (uint32_t i = 0; i < count; ++i) {
    jobs[i].Try([&] { jobs[i].call = cascade.Ask(kSmall, requests[i]); });
  }
  for (uint32_t i = 0; i < count; ++i) {
    Job& job = jobs[i];
    job.Try([&] {
      if (IsSure(job.call->Output("OUTPUT0"))) return;
      job.model = kLarge;
      job.call = cascade.Ask(kLarge, requests[i]);
    });
  }
  for (uint32_t i = 0; i < count; ++i) {
    batch.Answer(i, [&job = jobs[i]](TRITONBACKEND_Response* response) {
      if (job.failure) std::rethrow_exception(job.failure);
      AddOutput(response, "OUTPUT0", job.call->Output("OUTPUT0"));
      Check(TRITONBACKEND_ResponseSetStringParameter(response, "answered_by", job.model));
    });
  }
}

Cascade* StateOf(TRITONBACKEND_Model* model) {
  void* state;
  Check(TRITONBACKEND_ModelState(model, &state));
  return static_cast<Cascade*>(state);
}

}  // namespace

TRITONSERVER_Error* TRITONBACKEND_Initialize(TRITONBACKEND_Backend*) {
  return Guard(RequireApiVersion);
}

// The classifiers may load after this model, so their absence is an error only for a request.
TRITONSERVER_Error* TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* model) {
  return Guard([&] {
    auto cascade = std::make_unique<Cascade>();
    Check(TRITONBACKEND_ModelServer(model, &cascade->server));
    Check(TRITONBACKEND_ModelSetState(model, cascade.get()));
    cascade.release();
  });
}

TRITONSERVER_Error* TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* model) {
  return Guard([&] { delete StateOf(model); });
}

// An error from here leaves the requests with the server, so nothing throws once a Batch has them.
TRITONSERVER_Error* TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance,
                                                       TRITONBACKEND_Request** requests,
                                                       uint32_t count) {
  return Guard([&] {
    TRITONBACKEND_Model* model;
    Check(TRITONBACKEND_ModelInstanceModel(instance, &model));
    Run(*StateOf(model), instance, requests, count);
  });
}
