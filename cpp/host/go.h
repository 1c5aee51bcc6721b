// The Go side of the worker, as the library sees it.
#pragma once

#include <cstring>
#include <string>

#include "error.h"

struct TRITONSERVER_Message {
  std::string json;
};

struct TRITONSERVER_Server {};

namespace neso {

// Set once, before a backend is opened.
extern neso_server go;

inline neso_text text_of(const char* text) { return {text, text ? std::strlen(text) : 0}; }
inline neso_text text_of(const std::string& text) { return {text.data(), text.size()}; }
inline std::string string_of(neso_text text) {
  return text.size ? std::string(text.data, text.size) : std::string();
}
inline bool same(neso_text a, neso_text b) {
  return a.size == b.size && (a.size == 0 || std::memcmp(a.data, b.data, a.size) == 0);
}

neso_question question(uint64_t what, const char* model = nullptr, int64_t version = -1);
Error* ask(neso_question& question, std::string* answer = nullptr);
// The answer becomes a message, which the caller deletes.
Error* ask_for_message(neso_question question, TRITONSERVER_Message** message) noexcept;
Error* check_config_version(uint32_t version) noexcept;

}  // namespace neso
