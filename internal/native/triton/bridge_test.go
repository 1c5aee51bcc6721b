package triton

import (
	"cmp"
	"fmt"
	"log/slog"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"neso/internal/infer"
	"neso/internal/tensor"
)

var structs = map[string]any{
	"neso_error": cError{}, "neso_buffer": cBuffer{}, "neso_tensor": cTensor{}, "neso_parameter": cParameter{},
	"neso_request": cRequest{}, "neso_event": cEvent{}, "neso_call": cCall{}, "neso_question": cQuestion{},
	"neso_metric": cMetric{}, "neso_server": cServer{}, "neso_model_spec": cModelSpec{}, "neso_group": cGroup{},
	"neso_attributes": cAttributes{}, "neso_state": State{}, "neso_secondary_device": SecondaryDevice{},
	"neso_instance_spec": cInstanceSpec{}, "neso_outcome": cOutcome{}, "neso_response_report": cResponseReport{},
}

// renamed are the fields whose names differ by more than their case.
var renamed = map[string]string{"cTensor.dataType": "type", "cParameter.kind": "type", "cEvent.err": "error"}

var prototypes = map[string]string{
	"neso_start":            "neso_error*(const neso_server*)",
	"neso_error_new":        "neso_error*(uint64_t, const char*, uint64_t)",
	"neso_error_delete":     "void(neso_error*)",
	"neso_answer":           "void(neso_question*, const char*, uint64_t)",
	"neso_model_open":       "neso_error*(const neso_model_spec*, neso_model**)",
	"neso_model_attributes": "const neso_attributes*(neso_model*)",
	"neso_model_close":      "neso_error*(neso_model*)",
	"neso_instance_open":    "neso_error*(neso_model*, const neso_instance_spec*, neso_instance**)",
	"neso_instance_ready":   "neso_error*(neso_instance*)",
	"neso_instance_close":   "neso_error*(neso_instance*)",
	"neso_execute":          "const neso_outcome*(neso_instance*, const neso_request*, uint64_t)",
	"neso_respond":          "void(const neso_event*, int64_t)",
}

var callbacks = map[string]string{
	"log":         "void(uint64_t, const neso_text*, uint64_t, const neso_text*)",
	"deliver":     "void(const neso_event*, uint64_t)",
	"cancelled":   "uint64_t(uint64_t)",
	"allocate":    "neso_error*(neso_buffer*, uint64_t)",
	"free":        "void(uint64_t)",
	"copy":        "neso_error*(const neso_buffer*, const neso_buffer*)",
	"ask":         "neso_error*(neso_question*)",
	"metric":      "neso_error*(neso_metric*)",
	"call":        "neso_error*(const neso_call*)",
	"cancel_call": "void(uint64_t)",
	"responded":   "void(const neso_response_report*, uint64_t)",
	"holds":       "void(uint64_t, const neso_buffer*, uint64_t)",
	"activity":    "void(uint64_t, const neso_text*, uint64_t)",
}

var constants = map[string]any{
	"NESO_BRIDGE_VERSION": bridgeVersion, "NESO_PARAMETER_UINT": parameterUint,
	"NESO_RESPONSE": eventResponse, "NESO_FINAL": eventFinal, "NESO_RELEASED": eventReleased,

	"NESO_ASK_CONFIG": AskConfig, "NESO_ASK_SET_CONFIG": AskSetConfig, "NESO_ASK_MODEL_READY": AskModelReady,
	"NESO_ASK_MODEL_CONFIG": AskModelConfig, "NESO_ASK_MODEL_METADATA": AskModelMetadata, "NESO_ASK_MODEL_STATISTICS": AskModelStatistics,
	"NESO_ASK_MODEL_DECOUPLED": AskModelDecoupled, "NESO_ASK_MODEL_BATCHES": AskModelBatches, "NESO_ASK_LOAD": AskLoad,
	"NESO_ASK_UNLOAD": AskUnload, "NESO_ASK_SERVER_READY": AskServerReady, "NESO_ASK_SERVER_METADATA": AskServerMetadata,
	"NESO_ASK_INDEX": AskIndex, "NESO_ASK_LABEL": AskLabel,

	"NESO_FAMILY_NEW": familyNew, "NESO_FAMILY_DELETE": familyDelete, "NESO_METRIC_NEW": metricNew, "NESO_METRIC_DELETE": metricDelete,
	"NESO_METRIC_INCREMENT": metricIncrement, "NESO_METRIC_SET": metricSet, "NESO_METRIC_OBSERVE": metricObserve, "NESO_METRIC_VALUE": metricValue,

	"NESO_SUCCEEDED": responseSucceeded, "NESO_FAILED": responseFailed, "NESO_EMPTY": responseEmpty, "NESO_CANCELLED": responseCancelled,

	"TRITONSERVER_PARAMETER_STRING": parameterString, "TRITONSERVER_PARAMETER_INT": parameterInt, "TRITONSERVER_PARAMETER_BOOL": parameterBool,
	"TRITONSERVER_PARAMETER_DOUBLE": parameterDouble, "TRITONSERVER_PARAMETER_BYTES": parameterBytes,
	"TRITONSERVER_REQUEST_FLAG_SEQUENCE_START": sequenceStart, "TRITONSERVER_REQUEST_FLAG_SEQUENCE_END": sequenceEnd,
	"TRITONSERVER_INSTANCEGROUPKIND_AUTO": KindAuto, "TRITONSERVER_INSTANCEGROUPKIND_CPU": KindCPU,
	"TRITONSERVER_INSTANCEGROUPKIND_GPU": KindGPU, "TRITONSERVER_INSTANCEGROUPKIND_MODEL": KindModel,
}

// TestBindingMatchesHeaders has the C compiler check each struct, prototype and number.
func TestBindingMatchesHeaders(t *testing.T) {
	var claims []string
	claim := func(format string, args ...any) { claims = append(claims, fmt.Sprintf(format, args...)) }

	claim("sizeof(neso_text) == 16 && offsetof(neso_text, size) == 8")
	wordStart := regexp.MustCompile(`([a-z])([A-Z])`)
	for name, value := range structs {
		mirror := reflect.TypeOf(value)
		claim("sizeof(%s) == %d", name, mirror.Size())
		for field := range mirror.Fields() {
			theirs := cmp.Or(renamed[mirror.Name()+"."+field.Name], strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}_$2")))
			claim("offsetof(%s, %s) == %d", name, theirs, field.Offset)
		}
	}
	for name := range new(functions).byName() {
		claim("__builtin_types_compatible_p(__typeof__(%s), %s)", name, prototypes[name])
	}
	for name, prototype := range callbacks {
		claim("__builtin_types_compatible_p(__typeof__(*((neso_server*)0)->%s), %s)", name, prototype)
	}
	for name, value := range constants {
		claim("%s == %d", name, value)
	}
	for dataType := tensor.Bool; dataType.Valid(); dataType++ {
		claim("TRITONSERVER_TYPE_%s == %d", dataType.String(), dataType)
	}
	for number, name := range memoryTypes {
		claim("TRITONSERVER_MEMORY_%s == %d", name, number)
	}
	for number, kind := range metricKinds {
		claim("TRITONSERVER_METRIC_KIND_%s == %d", strings.ToUpper(kind), number)
	}
	for name, level := range map[string]slog.Level{"INFO": slog.LevelInfo, "WARN": slog.LevelWarn, "ERROR": slog.LevelError, "VERBOSE": slog.LevelDebug} {
		claim("TRITONSERVER_LOG_%s == %d", name, slices.Index(logLevels, level))
	}
	for code, name := range map[infer.Code]string{
		infer.Unknown: "UNKNOWN", infer.Internal: "INTERNAL", infer.NotFound: "NOT_FOUND", infer.InvalidArgument: "INVALID_ARG",
		infer.Unavailable: "UNAVAILABLE", infer.Unsupported: "UNSUPPORTED", infer.AlreadyExists: "ALREADY_EXISTS",
		infer.Cancelled: "CANCELLED", infer.DeadlineExceeded: "UNAVAILABLE", infer.Forbidden: "UNSUPPORTED",
	} {
		claim("TRITONSERVER_ERROR_%s == %d", name, errorOf(infer.Errorf(code, "")).code)
	}

	var source strings.Builder
	source.WriteString("#include <stddef.h>\n#include <host/bridge.h>\n#include <include/triton/core/tritonserver.h>\n")
	for _, claim := range claims {
		fmt.Fprintf(&source, "_Static_assert(%s, %q);\n", claim, claim)
	}
	compiler := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-I../../../cpp", "-x", "c", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
