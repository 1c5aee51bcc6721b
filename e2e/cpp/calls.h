// The action that calls another model, which may be decoupled.
#pragma once

#include "probe.h"

namespace probe {

class Conversation {
 public:
  // Calls "model" with "then" for its action and with "count", and reports each response.
  static void Run(Turn& turn) {
    Conversation self;
    const Allocator allocator = NewHeapAllocator();
    TRITONSERVER_InferenceRequest* request;
    Check(TRITONSERVER_InferenceRequestNew(&request, turn.Server(),
                                           Text(turn.request, "model").c_str(), -1));
    const Owned<TRITONSERVER_InferenceRequest, TRITONSERVER_InferenceRequestDelete> owner(request);
    Check(TRITONSERVER_InferenceRequestSetId(request, "inner"));
    Check(TRITONSERVER_InferenceRequestSetStringParameter(request, "do",
                                                          Text(turn.request, "then").c_str()));
    Check(TRITONSERVER_InferenceRequestSetIntParameter(request, "count",
                                                       Number(turn.request, "count")));
    const int32_t halves[] = {3, 4};
    const int64_t shape[] = {1, 2};
    Check(TRITONSERVER_InferenceRequestAddInput(request, "IN", TRITONSERVER_TYPE_INT32, shape, 2));
    for (const int32_t& half : halves) {
      Check(TRITONSERVER_InferenceRequestAppendInputData(request, "IN", &half, sizeof half,
                                                         TRITONSERVER_MEMORY_CPU, 0));
    }
    Check(TRITONSERVER_InferenceRequestSetReleaseCallback(request, OnRelease, &self));
    Check(TRITONSERVER_InferenceRequestSetResponseCallback(request, allocator.get(), nullptr,
                                                           OnResponse, &self));
    Check(TRITONSERVER_ServerInferAsync(turn.Server(), request, nullptr));

    std::unique_lock lock(self.mutex_);
    if (Find(turn.request, "cancel")) {
      self.changed_.wait(lock, [&] { return self.count_ > 0; });
      lock.unlock();
      LogIfError(TRITONSERVER_InferenceRequestCancel(request));
      lock.lock();
    }
    self.changed_.wait(lock, [&] { return self.owed_ == 0; });
    turn.report = self.responses_;
  }

 private:
  static std::string Describe(TRITONSERVER_InferenceResponse* response) {
    Report report;
    if (OwnedError error{TRITONSERVER_InferenceResponseError(response)}) {
      report.Text("error", TRITONSERVER_ErrorMessage(error.get()));
      report.Outcome("code", error.release());
      return report.Object();
    }
    const char* name;
    int64_t version;
    Check(TRITONSERVER_InferenceResponseModel(response, &name, &version));
    report.Text("from", name + ("/" + std::to_string(version)));
    report.Text("id", Get(TRITONSERVER_InferenceResponseId, response));
    for (uint32_t i = 0; i < Get(TRITONSERVER_InferenceResponseParameterCount, response); ++i) {
      TRITONSERVER_ParameterType type;
      const void* value;
      Check(TRITONSERVER_InferenceResponseParameter(response, i, &name, &type, &value));
      report.Parameter(name, type, value);
    }
    for (uint32_t i = 0; i < Get(TRITONSERVER_InferenceResponseOutputCount, response); ++i) {
      TRITONSERVER_DataType type;
      const int64_t* shape;
      uint64_t rank;
      const void* data;
      size_t size;
      TRITONSERVER_MemoryType memory;
      int64_t device;
      void* userp;
      Check(TRITONSERVER_InferenceResponseOutput(response, i, &name, &type, &shape, &rank, &data,
                                                 &size, &memory, &device, &userp));
      if (type == TRITONSERVER_TYPE_INT32) report.Number(name, *static_cast<const int32_t*>(data));
    }
    return report.Object();
  }

  static void OnRelease(TRITONSERVER_InferenceRequest*, uint32_t, void* userp) {
    auto* self = static_cast<Conversation*>(userp);
    std::lock_guard lock(self->mutex_);
    --self->owed_;
    self->changed_.notify_one();
  }

  static void OnResponse(TRITONSERVER_InferenceResponse* response, uint32_t flags, void* userp) {
    auto* self = static_cast<Conversation*>(userp);
    std::lock_guard lock(self->mutex_);
    if (response != nullptr) {
      self->responses_.Json(std::to_string(self->count_++), Describe(response));
      Check(TRITONSERVER_InferenceResponseDelete(response));
    }
    if (flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL) --self->owed_;
    self->changed_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Report responses_;
  int count_ = 0;
  int owed_ = 2;  // the release and the final flag
};

}  // namespace probe
