#include "response.h"

#include "instance.h"
#include "parameter.h"
#include "request.h"

namespace {

neso_tensor hand_over(TRITONBACKEND_Output& output) {
  neso_tensor tensor = output.tensor;
  tensor.buffer = output.attributes.buffer;
  output.attributes.buffer.token = 0;
  return tensor;
}

bool is_updated(const TRITONBACKEND_Output* state) {
  return state && static_cast<const TRITONBACKEND_State*>(state)->updated;
}

neso::Error* set_parameter(TRITONBACKEND_Response* response, const char* name,
                           TRITONSERVER_ParameterType type, const void* value) try {
  neso::Arena& arena = response->outputs.arena;
  auto* parameter = arena.array<neso::ResponseParameter>(1);
  parameter->value = arena.copy(neso::parameter_of(name, type, value));
  response->parameters.add(parameter);
  return nullptr;
} catch (...) {
  return neso::caught();
}

void describe_output(const TRITONBACKEND_Output& output, TRITONSERVER_DataType* datatype,
                     const int64_t** shape, uint64_t* dim_count) {
  *datatype = static_cast<TRITONSERVER_DataType>(output.tensor.type);
  *shape = output.tensor.shape;
  *dim_count = output.tensor.rank;
}

}  // namespace

neso_event TRITONBACKEND_Response::describe(uint64_t handle) {
  neso_event event{};
  event.handle = handle;
  event.flags = NESO_RESPONSE;
  event.error = error.get();
  if (error) return event;

  auto* tensors = outputs.arena.array<neso_tensor>(outputs.size + (states ? states->size : 0));
  for (TRITONBACKEND_Output* output = outputs.first; output; output = output->next) {
    // The server takes a state and the output of its name from one tensor.
    if (states && is_updated(states->find(output->tensor.name))) continue;
    if (factory->wants(output->tensor.name)) tensors[event.output_count++] = hand_over(*output);
  }
  for (TRITONBACKEND_Output* state = states ? states->first : nullptr; state; state = state->next) {
    if (is_updated(state)) tensors[event.output_count++] = hand_over(*state);
  }
  event.outputs = tensors;

  auto* values = outputs.arena.array<neso_parameter>(parameters.size);
  for (auto* parameter = parameters.first; parameter; parameter = parameter->next) {
    values[event.parameter_count++] = parameter->value;
  }
  event.parameters = values;
  return event;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseNewFromFactory(
    TRITONBACKEND_Response** response, TRITONBACKEND_ResponseFactory* factory) try {
  *response = nullptr;
  *response = new TRITONBACKEND_Response;
  (*response)->factory = factory;
  factory->retain();
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONBACKEND_ResponseNew(TRITONBACKEND_Response** response,
                                              TRITONBACKEND_Request* request) {
  return TRITONBACKEND_ResponseNewFromFactory(response, request);
}

TRITONSERVER_Error* TRITONBACKEND_ResponseDelete(TRITONBACKEND_Response* response) {
  if (response) response->factory->drop();
  delete response;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseSend(TRITONBACKEND_Response* response, uint32_t flags,
                                               TRITONSERVER_Error* error) {
  if (!response) return neso::fail(TRITONSERVER_ERROR_INVALID_ARG, "there is no response to send");
  TRITONBACKEND_ResponseFactory* factory = response->factory;
  response->error.reset(neso::clone(error));
  neso::Error* refusal =
      factory->send(neso::OwnedResponse(response), flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL);
  factory->drop();
  return refusal;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseOutput(TRITONBACKEND_Response* response,
                                                 TRITONBACKEND_Output** output, const char* name,
                                                 TRITONSERVER_DataType datatype,
                                                 const int64_t* shape, uint32_t dim_count) try {
  *output = nullptr;
  const TRITONBACKEND_ModelInstance& instance = *response->factory->instance;
  if (!instance.has_output(neso::text_of(name)) && !instance.has_state(neso::text_of(name))) {
    return neso::fail(
        TRITONSERVER_ERROR_INVALID_ARG,
        "unexpected inference output '%s' for model '%s'; add it to the configuration's outputs",
        name, instance.model.name.c_str());
  }
  auto* made = response->outputs.arena.array<TRITONBACKEND_Output>(1);
  if (neso::Error* error = response->outputs.declare(made, name, datatype, shape, dim_count))
    return error;
  *output = made;
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONBACKEND_InferenceResponseOutput(TRITONBACKEND_Response* response,
                                                          uint32_t index, const char** name,
                                                          TRITONSERVER_DataType* datatype,
                                                          const int64_t** shape,
                                                          uint64_t* dim_count) {
  if (index >= response->outputs.size)
    return neso::out_of_range("outputs", index, response->outputs.size);
  const TRITONBACKEND_Output* output = response->outputs.first;
  while (index--) output = output->next;
  *name = output->tensor.name.data;
  describe_output(*output, datatype, shape, dim_count);
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_InferenceResponseOutputByName(TRITONBACKEND_Response* response,
                                                                const char* name,
                                                                TRITONSERVER_DataType* datatype,
                                                                const int64_t** shape,
                                                                uint64_t* dim_count) {
  const TRITONBACKEND_Output* output = response->outputs.find(neso::text_of(name));
  if (!output)
    return neso::fail(TRITONSERVER_ERROR_NOT_FOUND, "the response has no output '%s'", name);
  describe_output(*output, datatype, shape, dim_count);
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseSetStringParameter(TRITONBACKEND_Response* response,
                                                             const char* name, const char* value) {
  return set_parameter(response, name, TRITONSERVER_PARAMETER_STRING, value);
}

TRITONSERVER_Error* TRITONBACKEND_ResponseSetIntParameter(TRITONBACKEND_Response* response,
                                                          const char* name, int64_t value) {
  return set_parameter(response, name, TRITONSERVER_PARAMETER_INT, &value);
}

TRITONSERVER_Error* TRITONBACKEND_ResponseSetBoolParameter(TRITONBACKEND_Response* response,
                                                           const char* name, bool value) {
  return set_parameter(response, name, TRITONSERVER_PARAMETER_BOOL, &value);
}

TRITONSERVER_Error* TRITONBACKEND_ResponseSetDoubleParameter(TRITONBACKEND_Response* response,
                                                             const char* name, double value) {
  return set_parameter(response, name, TRITONSERVER_PARAMETER_DOUBLE, &value);
}
