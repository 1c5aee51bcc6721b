// Package ort calls ONNX Runtime's C API, without cgo.
package ort

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"

	"neso/internal/native/libc"
)

// The library's version must be one whose table the tests check against its header.
const (
	apiVersion    = 24
	versionPrefix = "1.24."
)

// A function is a position in the OrtApi table. Each is named as in the header.
type function int

const (
	getErrorCode                                  function = 1
	getErrorMessage                               function = 2
	disableTelemetryEvents                        function = 6
	createSession                                 function = 7
	createSessionFromArray                        function = 8
	run                                           function = 9
	createSessionOptions                          function = 10
	setOptimizedModelFilePath                     function = 11
	setSessionExecutionMode                       function = 13
	disableMemPattern                             function = 17
	disableCpuMemArena                            function = 19
	setSessionLogId                               function = 20
	setSessionGraphOptimizationLevel              function = 23
	setIntraOpNumThreads                          function = 24
	setInterOpNumThreads                          function = 25
	sessionGetInputCount                          function = 30
	sessionGetOutputCount                         function = 31
	sessionGetOverridableInitializerCount         function = 32
	sessionGetInputTypeInfo                       function = 33
	sessionGetOutputTypeInfo                      function = 34
	sessionGetOverridableInitializerTypeInfo      function = 35
	sessionGetInputName                           function = 36
	sessionGetOutputName                          function = 37
	sessionGetOverridableInitializerName          function = 38
	createRunOptions                              function = 39
	runOptionsSetRunLogSeverityLevel              function = 41
	runOptionsSetTerminate                        function = 46
	runOptionsUnsetTerminate                      function = 47
	createTensorAsOrtValue                        function = 48
	createTensorWithDataAsOrtValue                function = 49
	getTensorMutableData                          function = 51
	getStringTensorDataLength                     function = 53
	getStringTensorContent                        function = 54
	castTypeInfoToTensorInfo                      function = 55
	getOnnxTypeFromTypeInfo                       function = 56
	getTensorElementType                          function = 60
	getDimensionsCount                            function = 61
	getDimensions                                 function = 62
	createCpuMemoryInfo                           function = 69
	allocatorAlloc                                function = 75
	allocatorFree                                 function = 76
	getAllocatorWithDefaultOptions                function = 78
	releaseStatus                                 function = 93
	releaseSession                                function = 95
	releaseValue                                  function = 96
	releaseRunOptions                             function = 97
	releaseTypeInfo                               function = 98
	releaseSessionOptions                         function = 100
	disablePerSessionThreads                      function = 120
	createThreadingOptions                        function = 121
	releaseThreadingOptions                       function = 122
	addSessionConfigEntry                         function = 130
	createAllocator                               function = 131
	releaseAllocator                              function = 132
	setGlobalIntraOpNumThreads                    function = 147
	setGlobalInterOpNumThreads                    function = 148
	setGlobalSpinControl                          function = 149
	createEnvWithCustomLoggerAndGlobalThreadPools function = 151
	addRunConfigEntry                             function = 165
	hasValue                                      function = 192
	registerCustomOpsLibrary_V2                   function = 228
	castTypeInfoToOptionalTypeInfo                function = 250
	getOptionalContainedTypeInfo                  function = 251
	getResizedStringTensorElementBuffer           function = 252
	getBuildInfoString                            function = 254
	addExternalInitializersFromFilesInMemory      function = 279
	sessionOptionsSetLoadCancellationFlag         function = 293
	getKeyValue                                   function = 297
	releaseKeyValuePairs                          function = 300
	allocatorGetStats                             function = 319
	tensorTypeAndShape_HasShape                   function = 390
	getTensorElementTypeAndShapeDataReference     function = 414

	// For sessions on cards.
	createMemoryInfo                                  function = 68
	releaseMemoryInfo                                 function = 94
	runWithBinding                                    function = 133
	createIoBinding                                   function = 134
	releaseIoBinding                                  function = 135
	bindInput                                         function = 136
	bindOutputToDevice                                function = 138
	getBoundOutputValues                              function = 140
	clearBoundInputs                                  function = 141
	clearBoundOutputs                                 function = 142
	addInitializer                                    function = 150
	sessionOptionsAppendExecutionProvider_TensorRT_V2 function = 170
	createTensorRTProviderOptions                     function = 171
	updateTensorRTProviderOptions                     function = 172
	releaseTensorRTProviderOptions                    function = 174
	getTensorMemoryInfo                               function = 194
	sessionOptionsAppendExecutionProvider_CUDA_V2     function = 204
	createCUDAProviderOptions                         function = 205
	updateCUDAProviderOptions                         function = 206
	releaseCUDAProviderOptions                        function = 208
	memoryInfoGetDeviceType                           function = 225

	tableSize = getTensorElementTypeAndShapeDataReference + 1
)

// The enumerators that we pass or look for. Each is named as in the header.
const (
	ORT_LOGGING_LEVEL_WARNING = 2
	ORT_LOGGING_LEVEL_FATAL   = 4
	ORT_INVALID_ARGUMENT      = 2
	ORT_PARALLEL              = 1
	ORT_DISABLE_ALL           = 0
	ORT_ENABLE_BASIC          = 1
	ORT_ENABLE_EXTENDED       = 2
	ORT_ENABLE_ALL            = 99
	ONNX_TYPE_TENSOR          = 1
	ONNX_TYPE_OPTIONAL        = 6
	OrtDeviceAllocator        = 0
	OrtMemTypeDefault         = 0

	OrtMemoryInfoDeviceType_GPU = 1
)

// A handle points to an object that the library owns.
type handle = uintptr

// api is the library's table of functions.
type api [tableSize]uintptr

func openAPI(library handle) (table *api, version string, err error) {
	getAPIBase, err := purego.Dlsym(library, "OrtGetApiBase")
	if err != nil {
		return nil, "", fmt.Errorf("it is not ONNX Runtime: %w", err)
	}
	address, _, _ := purego.SyscallN(getAPIBase)
	base := (*struct{ getAPI, getVersionString uintptr })(unsafe.Pointer(address))

	address, _, _ = purego.SyscallN(base.getVersionString)
	if version = libc.GoString(address); !strings.HasPrefix(version, versionPrefix) {
		return nil, "", fmt.Errorf("it is version %s, and Neso needs %sx", version, versionPrefix)
	}
	if address, _, _ = purego.SyscallN(base.getAPI, apiVersion); address == 0 {
		return nil, "", fmt.Errorf("version %s does not offer API %d", version, apiVersion)
	}
	return (*api)(unsafe.Pointer(address)), version, nil
}

// invoke calls a function that returns no status. As with a system call, a Go
// pointer must be converted to uintptr within the argument list.
//
//go:uintptrescapes
func (a *api) invoke(f function, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(a[f], args...)
	return result
}

// call is invoke for a function that returns a status.
//
//go:uintptrescapes
func (a *api) call(f function, args ...uintptr) error {
	status, _, _ := purego.SyscallN(a[f], args...)
	if status == 0 {
		return nil
	}
	defer a.invoke(releaseStatus, status)
	return &Error{
		InvalidArgument: int32(a.invoke(getErrorCode, status)) == ORT_INVALID_ARGUMENT,
		Message:         strings.TrimSpace(libc.GoString(a.invoke(getErrorMessage, status))),
	}
}

// An Error is a failure that the library reported.
type Error struct {
	InvalidArgument bool
	Message         string
}

func (e *Error) Error() string { return e.Message }
