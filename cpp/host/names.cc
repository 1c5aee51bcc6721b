// The API's versions, and the names of its enumerations, which backends print and compare.
#include <cstring>
#include <iterator>

#include "error.h"

namespace {

constexpr const char* kDataTypes[] = {"<invalid>", "BOOL", "UINT8", "UINT16", "UINT32",
                                      "UINT64",    "INT8", "INT16", "INT32",  "INT64",
                                      "FP16",      "FP32", "FP64",  "BYTES",  "BF16"};
constexpr uint32_t kElementSizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 0, 2};

template <size_t N>
const char* name_in(const char* const (&names)[N], uint64_t value,
                    const char* otherwise = "<invalid>") {
  return value < N ? names[value] : otherwise;
}

}  // namespace

TRITONSERVER_Error* TRITONSERVER_ApiVersion(uint32_t* major, uint32_t* minor) {
  *major = TRITONSERVER_API_VERSION_MAJOR;
  *minor = TRITONSERVER_API_VERSION_MINOR;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor) {
  *major = TRITONBACKEND_API_VERSION_MAJOR;
  *minor = TRITONBACKEND_API_VERSION_MINOR;
  return nullptr;
}

const char* TRITONSERVER_DataTypeString(TRITONSERVER_DataType datatype) {
  return name_in(kDataTypes, datatype);
}

TRITONSERVER_DataType TRITONSERVER_StringToDataType(const char* name) {
  for (size_t type = 1; type < std::size(kDataTypes); type++) {
    if (std::strcmp(name, kDataTypes[type]) == 0) return static_cast<TRITONSERVER_DataType>(type);
  }
  return TRITONSERVER_TYPE_INVALID;
}

uint32_t TRITONSERVER_DataTypeByteSize(TRITONSERVER_DataType datatype) {
  return static_cast<size_t>(datatype) < std::size(kElementSizes) ? kElementSizes[datatype] : 0;
}

const char* TRITONSERVER_MemoryTypeString(TRITONSERVER_MemoryType memory_type) {
  return name_in({"CPU", "CPU_PINNED", "GPU"}, memory_type);
}

const char* TRITONSERVER_InstanceGroupKindString(TRITONSERVER_InstanceGroupKind kind) {
  return name_in({"AUTO", "CPU", "GPU", "MODEL"}, kind);
}

const char* TRITONSERVER_ParameterTypeString(TRITONSERVER_ParameterType type) {
  return name_in({"STRING", "INT", "BOOL", "DOUBLE", "BYTES"}, type);
}

const char* TRITONSERVER_ErrorCodeString(TRITONSERVER_Error* error) {
  return name_in({"Unknown", "Internal", "Not found", "Invalid argument", "Unavailable",
                  "Unsupported", "Already exists", "Cancelled"},
                 error->code, "<invalid code>");
}

const char* TRITONSERVER_InferenceTraceLevelString(TRITONSERVER_InferenceTraceLevel level) {
  constexpr const char* none = "<unknown>";
  return name_in({"DISABLED", "MIN", "MAX", none, "TIMESTAMPS", none, none, none, "TENSORS"}, level,
                 none);
}

const char* TRITONSERVER_InferenceTraceActivityString(
    TRITONSERVER_InferenceTraceActivity activity) {
  return name_in({"REQUEST_START", "QUEUE_START", "COMPUTE_START", "COMPUTE_INPUT_END",
                  "COMPUTE_OUTPUT_START", "COMPUTE_END", "REQUEST_END", "TENSOR_QUEUE_INPUT",
                  "TENSOR_BACKEND_INPUT", "TENSOR_BACKEND_OUTPUT", "CUSTOM_ACTIVITY"},
                 activity, "<unknown>");
}
