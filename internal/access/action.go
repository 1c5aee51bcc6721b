// Package access decides who may do what: API keys and their rights, Triton's
// restricted groups, and the certificates of TLS. It knows no protocol's statuses.
package access

import "strings"

// Rights are a set of what a key may do. None implies another.
type Rights uint8

// The rights.
const (
	InferRight Rights = 1 << iota
	ReadRight
	ControlRight
)

// rightNames are in the order of the rights' bits.
var rightNames = [...]string{"infer", "read", "control"}

// String lists the rights as alternatives.
func (r Rights) String() string {
	var names []string
	for bit, name := range rightNames {
		if r&(1<<bit) != 0 {
			names = append(names, "'"+name+"'")
		}
	}
	return strings.Join(names, " or ")
}

// An Action is what a route or an RPC does. The zero value is permitted to nobody.
type Action uint8

// The actions.
const (
	Undeclared Action = iota
	Probe
	Infer
	UseSharedMemory
	ListLanguageModels
	ReadMetadata
	ReadConfig
	ReadStatistics
	ReadIndex
	ReadMetrics
	Reflect
	ReadTraceSettings
	ReadLogSettings
	ChangeModels
	ChangeTraceSettings
	ChangeLogSettings
)

// A requirement is what an action asks of a client.
type requirement struct {
	anyOf Rights // none means that it needs no key
	group string // Triton's, if it has one
}

var requirements = [...]requirement{
	Probe:           {0, "health"},
	Infer:           {InferRight, "inference"},
	UseSharedMemory: {InferRight, "shared-memory"},
	// OpenAI's clients list the models before they call one.
	ListLanguageModels:  {InferRight | ReadRight, "model-repository"},
	ReadMetadata:        {ReadRight, "metadata"},
	ReadConfig:          {ReadRight | ControlRight, "model-config"},
	ReadStatistics:      {ReadRight, "statistics"},
	ReadIndex:           {ReadRight | ControlRight, "model-repository"},
	ReadMetrics:         {ReadRight, ""},
	Reflect:             {ReadRight, ""},
	ReadTraceSettings:   {ReadRight | ControlRight, "trace"},
	ReadLogSettings:     {ReadRight | ControlRight, "logging"},
	ChangeModels:        {ControlRight, "model-repository"},
	ChangeTraceSettings: {ControlRight, "trace"},
	ChangeLogSettings:   {ControlRight, "logging"},
}
