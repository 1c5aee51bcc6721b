#include "parameter.h"

namespace neso {

neso_parameter parameter_of(const char* key, TRITONSERVER_ParameterType type, const void* value) {
  neso_parameter parameter{text_of(key), type, 0, {}};
  switch (type) {
    case TRITONSERVER_PARAMETER_STRING:
      parameter.text = text_of(static_cast<const char*>(value));
      break;
    case TRITONSERVER_PARAMETER_BOOL:
      parameter.bits = *static_cast<const bool*>(value);
      break;
    default:
      std::memcpy(&parameter.bits, value, sizeof parameter.bits);
  }
  return parameter;
}

std::vector<neso_parameter> values_of(const TRITONSERVER_Parameter** parameters, uint64_t count) {
  std::vector<neso_parameter> values(count);
  for (uint64_t i = 0; i < count; i++) values[i] = parameters[i]->value;
  return values;
}

void Parameters::assign(Arena& arena, const neso_parameter* parameters, uint64_t count) {
  all_ = arena.array<neso_parameter>(count);
  for (size_ = 0; size_ < count; size_++) {
    neso_parameter& parameter = all_[size_] = arena.copy(parameters[size_]);
    if (parameter.type != NESO_PARAMETER_UINT) continue;
    if (parameter.bits <= INT64_MAX) {
      parameter.type = TRITONSERVER_PARAMETER_INT;
    } else {
      parameter.type = TRITONSERVER_PARAMETER_STRING;
      parameter.text = arena.copy(text_of(std::to_string(parameter.bits)));
    }
  }
}

Error* Parameters::get(uint32_t index, const char** key, TRITONSERVER_ParameterType* type,
                       const void** value) const {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
                "a bool is read from the first byte of `bits`");
  if (index >= size_) return out_of_range("parameters", index, size_);
  const neso_parameter& parameter = all_[index];
  const bool is_text = parameter.type == TRITONSERVER_PARAMETER_STRING ||
                       parameter.type == TRITONSERVER_PARAMETER_BYTES;
  *key = parameter.key.data;
  *type = static_cast<TRITONSERVER_ParameterType>(parameter.type);
  *value = is_text ? static_cast<const void*>(parameter.text.data) : &parameter.bits;
  return nullptr;
}

}  // namespace neso

TRITONSERVER_Parameter* TRITONSERVER_ParameterNew(const char* name, TRITONSERVER_ParameterType type,
                                                  const void* value) try {
  if (static_cast<unsigned>(type) >= TRITONSERVER_PARAMETER_BYTES) return nullptr;
  auto parameter = std::make_unique<TRITONSERVER_Parameter>();
  parameter->value = parameter->arena.copy(neso::parameter_of(name, type, value));
  return parameter.release();
} catch (...) {
  return nullptr;
}

TRITONSERVER_Parameter* TRITONSERVER_ParameterBytesNew(const char* name, const void* bytes,
                                                       uint64_t byte_size) try {
  auto parameter = std::make_unique<TRITONSERVER_Parameter>();
  const neso_text key = parameter->arena.copy(neso::text_of(name));
  parameter->value = {
      key, TRITONSERVER_PARAMETER_BYTES, 0, {static_cast<const char*>(bytes), byte_size}};
  return parameter.release();
} catch (...) {
  return nullptr;
}

void TRITONSERVER_ParameterDelete(TRITONSERVER_Parameter* parameter) { delete parameter; }
