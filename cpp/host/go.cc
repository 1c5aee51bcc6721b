#include "go.h"

#include <cinttypes>

namespace neso {

neso_server go;

neso_question question(uint64_t what, const char* model, int64_t version) {
  neso_question question{};
  question.what = what;
  question.model = text_of(model);
  question.version = version;
  return question;
}

Error* ask(neso_question& question, std::string* answer) {
  question.answer = answer;
  return from_go(go.ask(&question));
}

Error* ask_for_message(neso_question question, TRITONSERVER_Message** message) noexcept try {
  *message = nullptr;
  auto answer = std::make_unique<TRITONSERVER_Message>();
  if (Error* error = ask(question, &answer->json)) return error;
  *message = answer.release();
  return nullptr;
} catch (...) {
  return caught();
}

Error* check_config_version(uint32_t version) noexcept {
  if (version == 1) return nullptr;
  return fail(TRITONSERVER_ERROR_INVALID_ARG,
              "model configuration version %u is not supported; ask for 1", version);
}

}  // namespace neso

neso_error* neso_start(const neso_server* server) {
  if (server->version != NESO_BRIDGE_VERSION) {
    return neso::fail(
        TRITONSERVER_ERROR_UNSUPPORTED,
        "libtritonserver.so is of another release of Neso (its bridge is version %d, not %" PRIu64
        "); build it again with `neso runtime install`",
        NESO_BRIDGE_VERSION, server->version);
  }
  neso::go = *server;
  return nullptr;
}

void neso_answer(neso_question* question, const char* text, uint64_t size) {
  // Go's frames cannot be unwound, so running out of memory here ends the worker.
  [&]() noexcept {
    if (question->answer)
      *static_cast<std::string*>(question->answer) = neso::string_of({text, size});
  }();
}
