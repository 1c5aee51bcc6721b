// What every backend needs: errors as exceptions, tensors, and the duties of a batch.
#pragma once

#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "triton/core/tritonbackend.h"

namespace example {

// Owns an object of the API, which Delete frees.
template <auto Delete>
struct Deleter {
  template <typename T>
  void operator()(T* object) const {
    Delete(object);
  }
};
template <typename T, auto Delete>
using Owned = std::unique_ptr<T, Deleter<Delete>>;

using OwnedError = Owned<TRITONSERVER_Error, TRITONSERVER_ErrorDelete>;

struct Error : std::runtime_error {
  Error(TRITONSERVER_Error_Code code, const std::string& message)
      : std::runtime_error(message), code(code) {}
  TRITONSERVER_Error_Code code;
};

// Throws the error that a call to the API returned, if any.
inline void Check(TRITONSERVER_Error* result) {
  if (OwnedError error{result}) {
    throw Error(TRITONSERVER_ErrorCode(result), TRITONSERVER_ErrorMessage(result));
  }
}

// Logs the error, if any, for when there is no caller left to tell.
inline void LogIfError(TRITONSERVER_Error* result) {
  if (OwnedError error{result}) {
    OwnedError{TRITONSERVER_LogMessage(TRITONSERVER_LOG_ERROR, __FILE__, __LINE__,
                                       TRITONSERVER_ErrorMessage(result))};
  }
}

// Runs work and returns what it throws, since no exception may reach the server.
template <typename Work>
TRITONSERVER_Error* Guard(Work&& work) {
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    return TRITONSERVER_ErrorNew(error.code, error.what());
  } catch (const std::exception& error) {
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, error.what());
  }
}

inline void RequireApiVersion() {
  uint32_t major, minor;
  Check(TRITONBACKEND_ApiVersion(&major, &minor));
  if (major != TRITONBACKEND_API_VERSION_MAJOR || minor < TRITONBACKEND_API_VERSION_MINOR) {
    throw Error(TRITONSERVER_ERROR_UNSUPPORTED,
                "this backend needs API version " +
                    std::to_string(TRITONBACKEND_API_VERSION_MAJOR) + "." +
                    std::to_string(TRITONBACKEND_API_VERSION_MINOR));
  }
}

inline uint64_t Now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void RequireHostMemory(TRITONSERVER_MemoryType memory, const std::string& tensor) {
  if (memory == TRITONSERVER_MEMORY_GPU) {
    throw Error(TRITONSERVER_ERROR_UNSUPPORTED,
                tensor + " is on a GPU, and this backend works in host memory only");
  }
}

// A view of a tensor in host memory, valid as long as the request or response that it came from.
struct Tensor {
  TRITONSERVER_DataType type;
  std::vector<int64_t> shape;
  std::vector<std::string_view> pieces;  // a server may hand data over as it came off the network

  size_t ByteSize() const {
    size_t size = 0;
    for (auto piece : pieces) size += piece.size();
    return size;
  }

  void CopyTo(void* destination) const {
    auto* next = static_cast<char*>(destination);
    for (auto piece : pieces) next += piece.copy(next, piece.size());
  }

  // T must be the C++ type for `type`.
  template <typename T>
  std::vector<T> Values() const {
    std::vector<T> values((ByteSize() + sizeof(T) - 1) / sizeof(T));
    CopyTo(values.data());
    return values;
  }
};

inline Tensor Input(TRITONBACKEND_Request* request, const std::string& name) {
  TRITONBACKEND_Input* input;
  Check(TRITONBACKEND_RequestInput(request, name.c_str(), &input));
  Tensor tensor;
  const int64_t* shape;
  uint32_t rank, buffer_count;
  Check(TRITONBACKEND_InputProperties(input, nullptr, &tensor.type, &shape, &rank, nullptr,
                                      &buffer_count));
  tensor.shape.assign(shape, shape + rank);
  for (uint32_t i = 0; i < buffer_count; ++i) {
    const void* data;
    uint64_t size;
    TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
    int64_t device = 0;
    Check(TRITONBACKEND_InputBuffer(input, i, &data, &size, &memory, &device));
    RequireHostMemory(memory, name);
    tensor.pieces.emplace_back(static_cast<const char*>(data), size);
  }
  return tensor;
}

// Copies a tensor into a response.
inline void AddOutput(TRITONBACKEND_Response* response, const std::string& name,
                      const Tensor& tensor) {
  TRITONBACKEND_Output* output;
  Check(TRITONBACKEND_ResponseOutput(response, &output, name.c_str(), tensor.type,
                                     tensor.shape.data(), tensor.shape.size()));
  void* buffer;
  TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  Check(TRITONBACKEND_OutputBuffer(output, &buffer, tensor.ByteSize(), &memory, &device));
  RequireHostMemory(memory, name);
  tensor.CopyTo(buffer);
}

// The requests of one call to TRITONBACKEND_ModelInstanceExecute, for a model that gives each
// one response. A request that fails does not fail the others.
class Batch {
 public:
  Batch(TRITONBACKEND_ModelInstance* instance, TRITONBACKEND_Request** requests, uint32_t count)
      : instance_(instance), requests_(requests), count_(count) {}

  // Sends request i what fill(response) adds, or else what it throws. Call it once for each.
  template <typename Fill>
  void Answer(uint32_t i, Fill&& fill) {
    TRITONBACKEND_Response* response = nullptr;
    OwnedError error{Guard([&] {
      Check(TRITONBACKEND_ResponseNew(&response, requests_[i]));
      fill(response);
    })};
    const uint64_t end = Now();
    LogIfError(TRITONBACKEND_ModelInstanceReportStatistics(instance_, requests_[i], !error, start_,
                                                           start_, end, end));
    if (response == nullptr) return LogIfError(error.release());
    LogIfError(
        TRITONBACKEND_ResponseSend(response, TRITONSERVER_RESPONSE_COMPLETE_FINAL, error.get()));
  }

  // Reports the execution, and releases the requests and with them their inputs.
  ~Batch() {
    const uint64_t end = Now();
    LogIfError(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance_, Rows(), start_, start_,
                                                                end, end));
    for (uint32_t i = 0; i < count_; ++i) {
      LogIfError(TRITONBACKEND_RequestRelease(requests_[i], TRITONSERVER_REQUEST_RELEASE_ALL));
    }
  }

  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

 private:
  // Takes the first dimension for the batch's, as it is when max_batch_size is positive.
  uint64_t Rows() const {
    uint64_t rows = 0;
    for (uint32_t i = 0; i < count_; ++i) {
      const int64_t* shape;
      uint32_t rank = 0;
      LogIfError(Guard([&] {
        TRITONBACKEND_Input* input;
        Check(TRITONBACKEND_RequestInputByIndex(requests_[i], 0, &input));
        Check(TRITONBACKEND_InputProperties(input, nullptr, nullptr, &shape, &rank, nullptr,
                                            nullptr));
      }));
      rows += rank > 0 ? shape[0] : 1;
    }
    return rows;
  }

  TRITONBACKEND_ModelInstance* const instance_;
  TRITONBACKEND_Request** const requests_;
  const uint32_t count_;
  const uint64_t start_ = Now();
};

}  // namespace example
