// The server counts requests and executions itself. What it takes from a backend's reports is
// which part of an execution was the model's own work, and the memory that it holds.
#include "instance.h"

namespace {

neso::Error* note_compute(TRITONBACKEND_ModelInstance* instance, uint64_t start, uint64_t end) {
  if (neso::Execution::current() == &instance->execution) instance->execution.computed(start, end);
  return nullptr;
}

neso::Error* note_memory(uint64_t owner, TRITONSERVER_BufferAttributes** usage,
                         uint32_t count) try {
  std::vector<neso_buffer> memory;
  for (uint32_t i = 0; i < count; i++) {
    const neso_buffer& given = usage[i]->buffer;
    if (given.memory_type > TRITONSERVER_MEMORY_GPU) {
      return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                        "entry %u of the memory usage is of an unknown memory type", i);
    }
    // As in Triton, the last entry for a place is the one that counts.
    auto entry = memory.begin();
    while (entry != memory.end() &&
           (entry->memory_type != given.memory_type || entry->device != given.device))
      ++entry;
    if (entry != memory.end()) memory.erase(entry);
    memory.push_back({nullptr, given.size, given.memory_type, given.device, 0});
  }
  neso::go.holds(owner, memory.data(), memory.size());
  return nullptr;
} catch (...) {
  return neso::caught();
}

}  // namespace

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportStatistics(
    TRITONBACKEND_ModelInstance* instance, TRITONBACKEND_Request*, bool success, uint64_t,
    uint64_t compute_start_ns, uint64_t compute_end_ns, uint64_t) {
  return success ? note_compute(instance, compute_start_ns, compute_end_ns) : nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportBatchStatistics(
    TRITONBACKEND_ModelInstance* instance, uint64_t, uint64_t, uint64_t compute_start_ns,
    uint64_t compute_end_ns, uint64_t) {
  return note_compute(instance, compute_start_ns, compute_end_ns);
}

TRITONSERVER_Error* TRITONBACKEND_ModelReportMemoryUsage(TRITONBACKEND_Model*,
                                                         TRITONSERVER_BufferAttributes** usage,
                                                         uint32_t usage_count) {
  return note_memory(0, usage, usage_count);
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportMemoryUsage(
    TRITONBACKEND_ModelInstance* instance, TRITONSERVER_BufferAttributes** usage,
    uint32_t usage_count) {
  instance->reported_memory = true;
  return note_memory(instance->handle, usage, usage_count);
}
