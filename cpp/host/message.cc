#include "go.h"

TRITONSERVER_Error* TRITONSERVER_MessageNewFromSerializedJson(TRITONSERVER_Message** message,
                                                              const char* json,
                                                              size_t byte_size) try {
  *message = new TRITONSERVER_Message{neso::string_of({json, byte_size})};
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_MessageDelete(TRITONSERVER_Message* message) {
  delete message;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_MessageSerializeToJson(TRITONSERVER_Message* message,
                                                        const char** json, size_t* byte_size) {
  *json = message->json.c_str();
  *byte_size = message->json.size();
  return nullptr;
}
