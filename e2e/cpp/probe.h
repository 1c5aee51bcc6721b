// A backend for tests. A request's parameter "do" names an action, which notes what it saw in the
// output REPORT, as a JSON object.
#pragma once

#include "backend.h"
#include "call.h"

namespace probe {

using namespace example;

class Report {
 public:
  void Json(const std::string& key, const std::string& json) {
    text_ += (text_.empty() ? "" : ",") + Quote(key) + ":" + json;
  }
  void Text(const std::string& key, const std::string& text) { Json(key, Quote(text)); }
  void Number(const std::string& key, int64_t number) { Json(key, std::to_string(number)); }
  void Message(const std::string& key, TRITONSERVER_Message* message) {
    const char* json;
    size_t size;
    Check(TRITONSERVER_MessageSerializeToJson(message, &json, &size));
    Json(key, {json, size});
  }
  void OwnedMessage(const std::string& key, TRITONSERVER_Message* message) {
    Message(key, message);
    Check(TRITONSERVER_MessageDelete(message));
  }
  void Outcome(const std::string& key, TRITONSERVER_Error* result) {
    OwnedError error{result};
    Text(key, error ? TRITONSERVER_ErrorCodeString(result) : "OK");
  }
  void Parameter(const std::string& key, TRITONSERVER_ParameterType type, const void* value) {
    switch (type) {
      case TRITONSERVER_PARAMETER_INT:
        return Number(key, *static_cast<const int64_t*>(value));
      case TRITONSERVER_PARAMETER_BOOL:
        return Json(key, *static_cast<const bool*>(value) ? "true" : "false");
      case TRITONSERVER_PARAMETER_DOUBLE:
        return Json(key, std::to_string(*static_cast<const double*>(value)));
      default:
        return Text(key, static_cast<const char*>(value));
    }
  }
  std::string Object() const { return "{" + text_ + "}"; }

 private:
  static std::string Quote(const std::string& text) {
    std::string quoted = "\"";
    for (char c : text) {
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += c == '\n' ? ' ' : c;
    }
    return quoted + '"';
  }

  std::string text_;
};

// Calls a getter of the API, whose last argument is the result.
template <typename Object, typename Result>
Result Get(TRITONSERVER_Error* (*getter)(Object*, Result*), Object* object) {
  Result result{};
  Check(getter(object, &result));
  return result;
}

// What an action works with.
struct Turn {
  TRITONBACKEND_ModelInstance* instance;
  TRITONBACKEND_Request* request;
  TRITONBACKEND_Response* response;
  uint32_t batch;  // the number of requests
  Report report;

  TRITONBACKEND_Model* Model() const { return Get(TRITONBACKEND_ModelInstanceModel, instance); }
  TRITONSERVER_Server* Server() const { return Get(TRITONBACKEND_ModelServer, Model()); }
};

// Returns a request's parameter, or nullptr.
inline const void* Find(TRITONBACKEND_Request* request, const std::string& wanted) {
  for (uint32_t i = 0; i < Get(TRITONBACKEND_RequestParameterCount, request); ++i) {
    const char* key;
    TRITONSERVER_ParameterType type;
    const void* value;
    Check(TRITONBACKEND_RequestParameter(request, i, &key, &type, &value));
    if (wanted == key) return value;
  }
  return nullptr;
}

inline std::string Text(TRITONBACKEND_Request* request, const std::string& key) {
  const void* value = Find(request, key);
  return value ? static_cast<const char*>(value) : "";
}

inline int64_t Number(TRITONBACKEND_Request* request, const std::string& key, int64_t absent = 0) {
  const void* value = Find(request, key);
  return value ? *static_cast<const int64_t*>(value) : absent;
}

inline void Log(const std::string& message, TRITONSERVER_LogLevel level = TRITONSERVER_LOG_INFO) {
  Check(TRITONSERVER_LogMessage(level, __FILE__, __LINE__, message.c_str()));
}

inline void AddNumber(TRITONBACKEND_Response* response, int32_t number) {
  const std::string_view bytes(reinterpret_cast<const char*>(&number), sizeof number);
  AddOutput(response, "OUT", {TRITONSERVER_TYPE_INT32, {1, 1}, {bytes}});
}

}  // namespace probe
