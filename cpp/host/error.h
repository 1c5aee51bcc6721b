// Errors. No exception leaves the library: an exported function that allocates ends in
// `catch (...) { return caught(); }`, and one that has no way to report is noexcept.
#pragma once

#include <memory>

#include "bridge.h"
#include "triton/core/tritonbackend.h"

// Its message follows it in the same allocation, and ends in a NUL.
struct TRITONSERVER_Error : neso_error {};

namespace neso {

using Error = TRITONSERVER_Error;

struct DeleteError {
  void operator()(Error* error) const { TRITONSERVER_ErrorDelete(error); }
};
using OwnedError = std::unique_ptr<Error, DeleteError>;

[[gnu::cold, gnu::format(printf, 2, 3)]] Error* fail(TRITONSERVER_Error_Code code,
                                                     const char* format, ...) noexcept;
[[gnu::cold]] Error* out_of_range(const char* what, uint64_t index, uint64_t count) noexcept;
// Describes the exception that is being handled.
[[gnu::cold]] Error* caught() noexcept;
// Null stays null.
Error* clone(const neso_error* error) noexcept;
// Logs and deletes an error that nobody can be told of. Null is ignored.
void report(const char* doing, Error* error) noexcept;

inline Error* from_go(neso_error* error) { return static_cast<Error*>(error); }

// Calls a backend's function, if it has one, and makes an error of what it throws.
template <typename Function, typename... Arguments>
Error* invoke(Function* function, Arguments... arguments) noexcept try {
  return function ? function(arguments...) : nullptr;
} catch (...) {
  return caught();
}

}  // namespace neso
