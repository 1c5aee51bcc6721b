#include "go.h"

bool TRITONSERVER_LogIsEnabled(TRITONSERVER_LogLevel level) {
  const auto bit = static_cast<unsigned>(level);
  return bit <= TRITONSERVER_LOG_VERBOSE && (neso::go.log_levels >> bit & 1);
}

TRITONSERVER_Error* TRITONSERVER_LogMessage(TRITONSERVER_LogLevel level, const char* file, int line,
                                            const char* message) {
  if (static_cast<unsigned>(level) > TRITONSERVER_LOG_VERBOSE) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG, "unknown logging level %d",
                      static_cast<int>(level));
  }
  if (TRITONSERVER_LogIsEnabled(level)) {
    const neso_text source = neso::text_of(file), text = neso::text_of(message);
    neso::go.log(level, &source, line, &text);
  }
  return nullptr;
}
