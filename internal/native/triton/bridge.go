package triton

import "unsafe"

// This file mirrors cpp/host/bridge.h, which says what each field means. A neso_text is a
// string, and a pointer followed by its count is a list.

const bridgeVersion = 2

type list[T any] struct {
	data  *T
	count uint64
}

func listOf[T any](items []T) list[T] { return list[T]{unsafe.SliceData(items), uint64(len(items))} }

// items borrows the list's memory.
func (l list[T]) items() []T { return unsafe.Slice(l.data, l.count) }

type cError struct {
	code    uint64
	message string
}

type cBuffer struct {
	data       list[byte]
	memoryType uint64
	device     int64
	token      uint64
}

const (
	memoryCPU = iota
	memoryPinned
	memoryGPU
)

type cTensor struct {
	name     string
	dataType uint64
	shape    list[int64]
	buffer   cBuffer
}

const (
	parameterString = iota
	parameterInt
	parameterBool
	parameterDouble
	parameterBytes
	parameterUint = 100
)

type cParameter struct {
	key  string
	kind uint64
	bits uint64
	text string
}

const (
	sequenceStart = 1
	sequenceEnd   = 2
)

type cRequest struct {
	handle              uint64
	id                  string
	inputs              list[cTensor]
	outputs             list[string]
	parameters          list[cParameter]
	flags               uint64
	sequenceNumber      uint64
	sequenceText        string
	priority            uint64
	timeoutMicroseconds uint64
	traced              uint64
	traceContext        string
}

const (
	eventResponse = 1
	eventFinal    = 2
	eventReleased = 4
)

type cEvent struct {
	handle     uint64
	flags      uint64
	outputs    list[cTensor]
	parameters list[cParameter]
	err        *cError
}

type cCall struct {
	request      cRequest
	model        string
	version      int64
	instance     uint64
	tracedParent uint64
}

// A Topic is what a Question is about.
type Topic uint64

// The topics.
const (
	AskConfig Topic = iota + 1
	AskSetConfig
	AskModelReady
	AskModelConfig
	AskModelMetadata
	AskModelStatistics
	AskModelDecoupled
	AskModelBatches
	AskLoad
	AskUnload
	AskServerReady
	AskServerMetadata
	AskIndex
	AskLabel
)

type cQuestion struct {
	what       Topic
	model      string
	version    int64
	text       string
	parameters list[cParameter]
	number     uint64
	answer     uintptr
}

const (
	familyNew = iota + 1
	familyDelete
	metricNew
	metricDelete
	metricIncrement
	metricSet
	metricObserve
	metricValue
)

type cMetric struct {
	operation   uint64
	family      uint64
	metric      uint64
	value       float64
	kind        uint64
	name        string
	description string
	labels      list[cParameter]
	buckets     list[float64]
}

const (
	responseSucceeded = iota
	responseFailed
	responseEmpty
	responseCancelled
)

type cResponseReport struct {
	place, outcome                      uint64
	inferNanoseconds, outputNanoseconds uint64
}

type cServer struct {
	version, logLevels uint64

	log, deliver, cancelled       uintptr
	allocate, free, copy          uintptr
	ask, metric, call, cancelCall uintptr
	responded, holds, activity    uintptr
}

type cModelSpec struct {
	backendName      string
	library          string
	backendDirectory string
	backendConfig    string
	name             string
	version          uint64
	directory        string
	autoComplete     uint64
}

// A Kind says where an instance runs.
type Kind uint64

// The kinds.
const (
	KindAuto Kind = iota
	KindCPU
	KindGPU
	KindModel
)

type cGroup struct {
	kind    Kind
	count   uint64
	devices list[uint64]
}

type cAttributes struct {
	preferredGroups         list[cGroup]
	parallelInstanceLoading uint64
	deviceBlocking          uint64
	hasReadyHook            uint64
	hasBatchingHooks        uint64
}

// A State is a tensor that one request of a sequence leaves for the next.
type State struct{ Input, Output string }

// A SecondaryDevice is an accelerator that an instance uses besides its card.
type SecondaryDevice struct {
	Kind string
	ID   int64
}

type cInstanceSpec struct {
	handle           uint64
	name             string
	kind             Kind
	device           int64
	passive          uint64
	hostPolicy       string
	profiles         list[string]
	secondaryDevices list[SecondaryDevice]
	decoupled        uint64
	outputs          list[string]
	states           list[State]
	iterative        uint64
	notStarting      *cTensor
}

type cOutcome struct {
	events                   list[cEvent]
	computeStart, computeEnd uint64
}

// functions are the library's, by address.
type functions struct {
	start, errorNew, errorDelete, answer       uintptr
	modelOpen, modelAttributes, modelClose     uintptr
	instanceOpen, instanceReady, instanceClose uintptr
	execute, respond                           uintptr
}

func (f *functions) byName() map[string]*uintptr {
	return map[string]*uintptr{
		"neso_start": &f.start, "neso_error_new": &f.errorNew, "neso_error_delete": &f.errorDelete, "neso_answer": &f.answer,
		"neso_model_open": &f.modelOpen, "neso_model_attributes": &f.modelAttributes, "neso_model_close": &f.modelClose,
		"neso_instance_open": &f.instanceOpen, "neso_instance_ready": &f.instanceReady, "neso_instance_close": &f.instanceClose,
		"neso_execute": &f.execute, "neso_respond": &f.respond,
	}
}
