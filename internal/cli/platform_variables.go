package cli

const (
	// sageMakerName is the program that SageMaker runs in an image with no entry point.
	sageMakerName = "serve"
	// sageMakerArguments holds more flags, as in Triton's image.
	sageMakerArguments = "SAGEMAKER_TRITON_ADDITIONAL_ARGS"

	// Where the platforms put a model's files.
	sageMakerModels = "/opt/ml/model"
	ociModels       = "/opt/ds/model/deployed_model"
)

// A translation makes a variable the value of a flag, after a prefix.
type translation struct{ variable, flag, prefix string }

// sageMakerPortVariables apply wherever SageMaker's port is on. Of two for a flag, the last counts.
var sageMakerPortVariables = []translation{
	{"SAGEMAKER_TRITON_DEFAULT_MODEL_NAME", "default-model", ""},
	{"SAGEMAKER_TRITON_INFERENCE_TYPE", "invocation-type", ""},
	{"SAGEMAKER_TRITON_PING_MODE", "sagemaker-ping-mode", ""},
	{"SAGEMAKER_TRITON_OVERRIDE_PING_MODE", "sagemaker-ping-mode", ""},
	{"SAGEMAKER_MULTI_MODEL", "sagemaker-multi-model", ""},
}

// sageMakerEntryVariables are those that the entry point of Triton's image turns into flags.
var sageMakerEntryVariables = []translation{
	{"SAGEMAKER_BIND_TO_PORT", "sagemaker-port", ""},
	{"SAGEMAKER_SAFE_PORT_RANGE", "sagemaker-safe-port-range", ""},
	{"SAGEMAKER_TRITON_ALLOW_GRPC", "allow-grpc", ""},
	{"SAGEMAKER_TRITON_GRPC_PORT", "grpc-port", ""},
	{"SAGEMAKER_TRITON_ALLOW_METRICS", "allow-metrics", ""},
	{"SAGEMAKER_TRITON_METRICS_PORT", "metrics-port", ""},
	{"SAGEMAKER_TRITON_LOG_VERBOSE", "log-verbose", ""},
	{"SAGEMAKER_TRITON_LOG_INFO", "log-info", ""},
	{"SAGEMAKER_TRITON_LOG_WARNING", "log-warning", ""},
	{"SAGEMAKER_TRITON_LOG_ERROR", "log-error", ""},
	// Despite its name, Triton's image passes it on as it is.
	{"SAGEMAKER_TRITON_DISABLE_MODEL_NAMESPACING", "model-namespacing", ""},
	{"SAGEMAKER_TRITON_THREAD_COUNT", "sagemaker-thread-count", ""},
	{"SAGEMAKER_TRITON_BUFFER_MANAGER_THREAD_COUNT", "buffer-manager-thread-count", ""},
	{"SAGEMAKER_TRITON_MODEL_LOAD_GPU_LIMIT", "model-load-gpu-limit", "0:"},
	{"SAGEMAKER_TRITON_SHM_DEFAULT_BYTE_SIZE", "backend-config", "python,shm-default-byte-size="},
	{"SAGEMAKER_TRITON_SHM_GROWTH_BYTE_SIZE", "backend-config", "python,shm-growth-byte-size="},
	{"SAGEMAKER_TRITON_TENSORFLOW_VERSION", "backend-config", "tensorflow,version="},
}

var vertexVariables = []translation{
	{"AIP_HTTP_PORT", "vertex-ai-port", ""},
	{"AIP_PREDICT_ROUTE", "vertex-ai-predict-route", ""},
	{"AIP_HEALTH_ROUTE", "vertex-ai-health-route", ""},
}
