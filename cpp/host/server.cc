// What a backend asks of the server about other models.
#include "parameter.h"

namespace {

neso::Error* ask_whether(neso_question question, bool* answer) {
  neso::Error* error = neso::ask(question);
  *answer = !error && question.number;
  return error;
}

neso::Error* ask_for_flags(neso_question question, uint32_t if_so, uint32_t if_not, uint32_t* flags,
                           void** reserved) {
  if (reserved) *reserved = nullptr;
  bool answer;
  if (neso::Error* error = ask_whether(question, &answer)) return error;
  *flags = answer ? if_so : if_not;
  return nullptr;
}

neso::Error* unload(const char* model_name, bool dependents) {
  neso_question question = neso::question(NESO_ASK_UNLOAD, model_name);
  question.number = dependents;
  return neso::ask(question);
}

}  // namespace

// A worker does not outlive its server.
TRITONSERVER_Error* TRITONSERVER_ServerIsLive(TRITONSERVER_Server*, bool* live) {
  *live = true;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_ServerIsReady(TRITONSERVER_Server*, bool* ready) {
  return ask_whether(neso::question(NESO_ASK_SERVER_READY), ready);
}

TRITONSERVER_Error* TRITONSERVER_ServerMetadata(TRITONSERVER_Server*,
                                                TRITONSERVER_Message** metadata) {
  return neso::ask_for_message(neso::question(NESO_ASK_SERVER_METADATA), metadata);
}

TRITONSERVER_Error* TRITONSERVER_ServerModelIndex(TRITONSERVER_Server*, uint32_t flags,
                                                  TRITONSERVER_Message** index) {
  neso_question question = neso::question(NESO_ASK_INDEX);
  question.number = (flags & TRITONSERVER_INDEX_FLAG_READY) != 0;
  return neso::ask_for_message(question, index);
}

TRITONSERVER_Error* TRITONSERVER_ServerModelIsReady(TRITONSERVER_Server*, const char* model_name,
                                                    int64_t model_version, bool* ready) {
  return ask_whether(neso::question(NESO_ASK_MODEL_READY, model_name, model_version), ready);
}

TRITONSERVER_Error* TRITONSERVER_ServerModelMetadata(TRITONSERVER_Server*, const char* model_name,
                                                     int64_t model_version,
                                                     TRITONSERVER_Message** metadata) {
  return neso::ask_for_message(neso::question(NESO_ASK_MODEL_METADATA, model_name, model_version),
                               metadata);
}

TRITONSERVER_Error* TRITONSERVER_ServerModelConfig(TRITONSERVER_Server*, const char* model_name,
                                                   int64_t model_version, uint32_t config_version,
                                                   TRITONSERVER_Message** config) {
  if (neso::Error* error = neso::check_config_version(config_version)) return error;
  return neso::ask_for_message(neso::question(NESO_ASK_MODEL_CONFIG, model_name, model_version),
                               config);
}

TRITONSERVER_Error* TRITONSERVER_ServerModelStatistics(TRITONSERVER_Server*, const char* model_name,
                                                       int64_t model_version,
                                                       TRITONSERVER_Message** statistics) {
  return neso::ask_for_message(neso::question(NESO_ASK_MODEL_STATISTICS, model_name, model_version),
                               statistics);
}

TRITONSERVER_Error* TRITONSERVER_ServerModelBatchProperties(TRITONSERVER_Server*,
                                                            const char* model_name,
                                                            int64_t model_version, uint32_t* flags,
                                                            void** reserved) {
  return ask_for_flags(neso::question(NESO_ASK_MODEL_BATCHES, model_name, model_version),
                       TRITONSERVER_BATCH_FIRST_DIM, TRITONSERVER_BATCH_UNKNOWN, flags, reserved);
}

TRITONSERVER_Error* TRITONSERVER_ServerModelTransactionProperties(TRITONSERVER_Server*,
                                                                  const char* model_name,
                                                                  int64_t model_version,
                                                                  uint32_t* flags,
                                                                  void** reserved) {
  return ask_for_flags(neso::question(NESO_ASK_MODEL_DECOUPLED, model_name, model_version),
                       TRITONSERVER_TXN_DECOUPLED, TRITONSERVER_TXN_ONE_TO_ONE, flags, reserved);
}

TRITONSERVER_Error* TRITONSERVER_ServerLoadModelWithParameters(
    TRITONSERVER_Server*, const char* model_name, const TRITONSERVER_Parameter** parameters,
    uint64_t parameter_count) try {
  if (parameter_count && !parameters)
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the parameters of the load are missing, though their count is not 0");
  const std::vector<neso_parameter> values = neso::values_of(parameters, parameter_count);
  neso_question question = neso::question(NESO_ASK_LOAD, model_name);
  question.parameters = values.data();
  question.parameter_count = values.size();
  return neso::ask(question);
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_ServerLoadModel(TRITONSERVER_Server* server,
                                                 const char* model_name) {
  return TRITONSERVER_ServerLoadModelWithParameters(server, model_name, nullptr, 0);
}

TRITONSERVER_Error* TRITONSERVER_ServerUnloadModel(TRITONSERVER_Server*, const char* model_name) {
  return unload(model_name, false);
}

TRITONSERVER_Error* TRITONSERVER_ServerUnloadModelAndDependents(TRITONSERVER_Server*,
                                                                const char* model_name) {
  return unload(model_name, true);
}
