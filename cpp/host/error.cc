#include "error.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>

namespace neso {
namespace {

constexpr char kNoMemory[] = "the worker is out of memory";
// Stands in for an error that there is no room for, and is never freed.
Error no_memory{{TRITONSERVER_ERROR_UNAVAILABLE, {kNoMemory, sizeof kNoMemory - 1}}};

}  // namespace

Error* fail(TRITONSERVER_Error_Code code, const char* format, ...) noexcept {
  va_list arguments;
  va_start(arguments, format);
  char* message;
  const int size = vasprintf(&message, format, arguments);
  va_end(arguments);
  if (size < 0) return &no_memory;
  Error* error = from_go(neso_error_new(code, message, size));
  std::free(message);
  return error;
}

Error* out_of_range(const char* what, uint64_t index, uint64_t count) noexcept {
  return fail(TRITONSERVER_ERROR_INVALID_ARG,
              "out of bounds index %" PRIu64 ": the number of %s is %" PRIu64, index, what, count);
}

Error* caught() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return &no_memory;
  } catch (const std::exception& exception) {
    return fail(TRITONSERVER_ERROR_INTERNAL, "uncaught exception: %s", exception.what());
  } catch (...) {
    return fail(TRITONSERVER_ERROR_INTERNAL, "uncaught exception, which is no std::exception");
  }
}

Error* clone(const neso_error* error) noexcept {
  return error ? from_go(neso_error_new(error->code, error->message.data, error->message.size))
               : nullptr;
}

void report(const char* doing, Error* error) noexcept {
  if (!error) return;
  const OwnedError cause(error),
      whole(fail(TRITONSERVER_ERROR_INTERNAL, "%s: %s", doing, error->message.data));
  TRITONSERVER_LogMessage(TRITONSERVER_LOG_ERROR, "", 0, whole->message.data);
}

}  // namespace neso

neso_error* neso_error_new(uint64_t code, const char* message, uint64_t size) {
  void* memory = std::malloc(sizeof(neso::Error) + size + 1);
  if (!memory) return &neso::no_memory;
  char* text = static_cast<char*>(memory) + sizeof(neso::Error);
  if (size) std::memcpy(text, message, size);
  text[size] = '\0';
  return new (memory) neso::Error{{code, {text, size}}};
}

void neso_error_delete(neso_error* error) {
  if (error != &neso::no_memory) std::free(error);
}

TRITONSERVER_Error* TRITONSERVER_ErrorNew(TRITONSERVER_Error_Code code, const char* message) {
  return neso::from_go(neso_error_new(code, message, message ? std::strlen(message) : 0));
}

void TRITONSERVER_ErrorDelete(TRITONSERVER_Error* error) { neso_error_delete(error); }

TRITONSERVER_Error_Code TRITONSERVER_ErrorCode(TRITONSERVER_Error* error) {
  return static_cast<TRITONSERVER_Error_Code>(error->code);
}

const char* TRITONSERVER_ErrorMessage(TRITONSERVER_Error* error) { return error->message.data; }
