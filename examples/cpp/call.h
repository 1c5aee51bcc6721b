// Calls from a backend to other models of the same server, which Triton calls business logic
// scripting (BLS).
#pragma once

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "backend.h"

namespace example {

using Allocator = Owned<TRITONSERVER_ResponseAllocator, TRITONSERVER_ResponseAllocatorDelete>;

// Returns an allocator that puts outputs on the heap. It must outlive the calls that use it.
inline Allocator NewHeapAllocator() {
  auto allocate = [](TRITONSERVER_ResponseAllocator*, const char*, size_t size,
                     TRITONSERVER_MemoryType, int64_t, void*, void** buffer, void** buffer_userp,
                     TRITONSERVER_MemoryType* memory, int64_t* device) -> TRITONSERVER_Error* {
    *buffer = std::malloc(size);
    *buffer_userp = nullptr;
    *memory = TRITONSERVER_MEMORY_CPU;
    *device = 0;
    if (*buffer != nullptr || size == 0) return nullptr;
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_UNAVAILABLE, "out of memory for an output");
  };
  auto release = [](TRITONSERVER_ResponseAllocator*, void* buffer, void*, size_t,
                    TRITONSERVER_MemoryType, int64_t) -> TRITONSERVER_Error* {
    std::free(buffer);
    return nullptr;
  };
  TRITONSERVER_ResponseAllocator* allocator;
  Check(TRITONSERVER_ResponseAllocatorNew(&allocator, allocate, release, nullptr));
  return Allocator(allocator);
}

// One request to a model that is not decoupled. It starts at once and runs in the background.
class Call {
 public:
  // The inputs' data is borrowed until the call is destroyed.
  Call(TRITONSERVER_Server* server, const Allocator& allocator, const char* model,
       const std::vector<std::pair<const char*, Tensor>>& inputs) {
    TRITONSERVER_InferenceRequest* request;
    Check(TRITONSERVER_InferenceRequestNew(&request, server, model, /*latest version*/ -1));
    request_.reset(request);
    for (const auto& [name, tensor] : inputs) {
      Check(TRITONSERVER_InferenceRequestAddInput(request, name, tensor.type, tensor.shape.data(),
                                                  tensor.shape.size()));
      for (auto piece : tensor.pieces) {
        Check(TRITONSERVER_InferenceRequestAppendInputData(
            request, name, piece.data(), piece.size(), TRITONSERVER_MEMORY_CPU, 0));
      }
    }
    Check(TRITONSERVER_InferenceRequestSetReleaseCallback(request, OnRelease, this));
    Check(TRITONSERVER_InferenceRequestSetResponseCallback(request, allocator.get(), nullptr,
                                                           OnResponse, this));
    Check(TRITONSERVER_ServerInferAsync(server, request, nullptr));
  }

  ~Call() { Wait(); }

  // Waits for the response. Returns a view of one output, or throws the model's error.
  Tensor Output(const std::string& wanted) {
    Wait();
    if (!response_)
      throw Error(TRITONSERVER_ERROR_INTERNAL, "the model that was called gave no response");
    Check(TRITONSERVER_InferenceResponseError(response_.get()));
    uint32_t count;
    Check(TRITONSERVER_InferenceResponseOutputCount(response_.get(), &count));
    for (uint32_t i = 0; i < count; ++i) {
      const char* name;
      TRITONSERVER_DataType type;
      const int64_t* shape;
      uint64_t rank;
      const void* data;
      size_t size;
      TRITONSERVER_MemoryType memory;
      int64_t device;
      void* buffer_userp;
      Check(TRITONSERVER_InferenceResponseOutput(response_.get(), i, &name, &type, &shape, &rank,
                                                 &data, &size, &memory, &device, &buffer_userp));
      if (wanted == name) {
        return {
            type, {shape, shape + rank}, {std::string_view(static_cast<const char*>(data), size)}};
      }
    }
    throw Error(TRITONSERVER_ERROR_INTERNAL, "the model that was called gave no " + wanted);
  }

 private:
  // The callbacks come in either order, on the server's threads, and both use this object.
  void Wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return released_ && answered_; });
  }

  static void OnRelease(TRITONSERVER_InferenceRequest*, uint32_t flags, void* userp) {
    auto* call = static_cast<Call*>(userp);
    std::lock_guard lock(call->mutex_);
    if (flags & TRITONSERVER_REQUEST_RELEASE_ALL) call->released_ = true;
    call->changed_.notify_one();
  }

  static void OnResponse(TRITONSERVER_InferenceResponse* response, uint32_t flags, void* userp) {
    auto* call = static_cast<Call*>(userp);
    std::lock_guard lock(call->mutex_);
    if (response != nullptr) call->response_.reset(response);
    if (flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL) call->answered_ = true;
    call->changed_.notify_one();
  }

  Owned<TRITONSERVER_InferenceRequest, TRITONSERVER_InferenceRequestDelete> request_;
  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  Owned<TRITONSERVER_InferenceResponse, TRITONSERVER_InferenceResponseDelete> response_;
  bool released_ = false;
  bool answered_ = false;
};

}  // namespace example
