// A backend that answers OUTPUT0 with INPUT0, OUTPUT1 with INPUT1 and so on, of any type and shape.
#include "backend.h"

using namespace example;

namespace {

std::string InputFor(std::string output) {
  if (output.rfind("OUTPUT", 0) != 0) {
    throw Error(TRITONSERVER_ERROR_INVALID_ARG,
                "no input matches " + output + "; name the outputs OUTPUT0, OUTPUT1 and so on");
  }
  return output.replace(0, 3, "IN");
}

void Echo(TRITONBACKEND_Request* request, TRITONBACKEND_Response* response) {
  uint32_t count;
  Check(TRITONBACKEND_RequestOutputCount(request, &count));
  for (uint32_t i = 0; i < count; ++i) {
    const char* name;
    Check(TRITONBACKEND_RequestOutputName(request, i, &name));
    AddOutput(response, name, Input(request, InputFor(name)));
  }
}

}  // namespace

TRITONSERVER_Error* TRITONBACKEND_Initialize(TRITONBACKEND_Backend*) {
  return Guard(RequireApiVersion);
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance,
                                                       TRITONBACKEND_Request** requests,
                                                       uint32_t count) {
  Batch batch(instance, requests, count);
  for (uint32_t i = 0; i < count; ++i) {
    batch.Answer(i, [&](TRITONBACKEND_Response* response) { Echo(requests[i], response); });
  }
  return nullptr;
}
