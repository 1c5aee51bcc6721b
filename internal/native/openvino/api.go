// Package openvino calls OpenVINO's C API. It binds none of the variadic functions,
// whose calling convention differs between platforms: each has a twin that takes an array.
package openvino

import "neso/internal/tensor"

// knownVersion is the release whose patches this binding accepts.
const knownVersion = "2026.5"

// A handle points to one of the library's opaque objects.
type handle = uintptr

// A function is the name of a C function.
type function string

// The functions. An ov_shape_t is passed by value as its two words, which is how both
// amd64 and arm64 pass it while they have registers left.
const (
	getVersion   function = "ov_get_openvino_version"
	freeVersion  function = "ov_version_free"
	getLastError function = "ov_get_last_err_msg"
	freeText     function = "ov_free"

	createCore        function = "ov_core_create"
	freeCore          function = "ov_core_free"
	setProperties     function = "ov_core_set_properties"
	getDeviceProperty function = "ov_core_get_property"
	addExtension      function = "ov_core_add_extension"
	readModel         function = "ov_core_read_model"
	compileModel      function = "ov_core_compile_model_props"
	importModel       function = "ov_core_import_model"

	freeModel    function = "ov_model_free"
	countInputs  function = "ov_model_inputs_size"
	countOutputs function = "ov_model_outputs_size"
	getInput     function = "ov_model_const_input_by_index"
	getOutput    function = "ov_model_const_output_by_index"
	reshapeModel function = "ov_model_reshape_by_port_indexes"

	freePort         function = "ov_output_const_port_free"
	getPortName      function = "ov_port_get_any_name"
	getPortType      function = "ov_port_get_element_type"
	getPortShape     function = "ov_port_get_partial_shape"
	freePartialShape function = "ov_partial_shape_free"

	createProcessor      function = "ov_preprocess_prepostprocessor_create"
	freeProcessor        function = "ov_preprocess_prepostprocessor_free"
	buildProcessor       function = "ov_preprocess_prepostprocessor_build"
	getInputInfo         function = "ov_preprocess_prepostprocessor_get_input_info_by_index"
	freeInputInfo        function = "ov_preprocess_input_info_free"
	getInputTensorInfo   function = "ov_preprocess_input_info_get_tensor_info"
	freeInputTensorInfo  function = "ov_preprocess_input_tensor_info_free"
	setInputType         function = "ov_preprocess_input_tensor_info_set_element_type"
	getOutputInfo        function = "ov_preprocess_prepostprocessor_get_output_info_by_index"
	freeOutputInfo       function = "ov_preprocess_output_info_free"
	getOutputTensorInfo  function = "ov_preprocess_output_info_get_tensor_info"
	freeOutputTensorInfo function = "ov_preprocess_output_tensor_info_free"
	setOutputType        function = "ov_preprocess_output_set_element_type"

	freeCompiled  function = "ov_compiled_model_free"
	getProperty   function = "ov_compiled_model_get_property"
	exportModel   function = "ov_compiled_model_export_model"
	createRequest function = "ov_compiled_model_create_infer_request"

	freeRequest     function = "ov_infer_request_free"
	setInputTensor  function = "ov_infer_request_set_input_tensor_by_index"
	getOutputTensor function = "ov_infer_request_get_output_tensor_by_index"
	startRequest    function = "ov_infer_request_start_async"
	awaitRequest    function = "ov_infer_request_wait"
	cancelRequest   function = "ov_infer_request_cancel"

	createTensor       function = "ov_tensor_create"
	borrowTensor       function = "ov_tensor_create_from_host_ptr"
	createStringTensor function = "ov_tensor_create_from_string_array"
	freeTensor         function = "ov_tensor_free"
	getTensorShape     function = "ov_tensor_get_shape"
	getTensorSize      function = "ov_tensor_get_byte_size"
	getTensorData      function = "ov_tensor_data"
	freeShape          function = "ov_shape_free"
)

// functions are looked up when the library is opened.
var functions = []function{
	getVersion, freeVersion, getLastError, freeText,
	createCore, freeCore, setProperties, getDeviceProperty, addExtension, readModel, compileModel, importModel,
	freeModel, countInputs, countOutputs, getInput, getOutput, reshapeModel,
	freePort, getPortName, getPortType, getPortShape, freePartialShape,
	createProcessor, freeProcessor, buildProcessor,
	getInputInfo, freeInputInfo, getInputTensorInfo, freeInputTensorInfo, setInputType,
	getOutputInfo, freeOutputInfo, getOutputTensorInfo, freeOutputTensorInfo, setOutputType,
	freeCompiled, getProperty, exportModel, createRequest,
	freeRequest, setInputTensor, getOutputTensor, startRequest, awaitRequest, cancelRequest,
	createTensor, borrowTensor, createStringTensor, freeTensor, getTensorShape, getTensorSize, getTensorData, freeShape,
}

// elementTypes gives the ov_element_type_e of each of the protocol's types.
var elementTypes = [...]uintptr{
	tensor.Bool: 1, tensor.BF16: 2, tensor.FP16: 3, tensor.FP32: 4, tensor.FP64: 5,
	tensor.Int8: 7, tensor.Int16: 8, tensor.Int32: 9, tensor.Int64: 10,
	tensor.Uint8: 16, tensor.Uint16: 17, tensor.Uint32: 18, tensor.Uint64: 19,
	tensor.Bytes: 23,
}

// The structs: ov_version_t, ov_property_t, ov_shape_t, ov_dimension_t and ov_partial_shape_t.
type (
	version  struct{ buildNumber, description *byte }
	property struct{ key, value *byte }
	shape    struct {
		rank int64
		dims *int64
	}
	// A dimension of any size has a min of 0 or -1, and a max of -1.
	dimension    struct{ min, max int64 }
	partialShape struct {
		rank dimension
		dims *dimension
	}
)

// A cxxString is libstdc++'s std::string. A tensor of strings is an array of
// them, and the C API has no call that reads one.
type cxxString struct {
	text   *byte
	length uintptr
	_      [16]byte
}
