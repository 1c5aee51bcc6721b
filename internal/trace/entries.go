package trace

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strconv"

	"neso/internal/tensor"
)

// An entry is an element of a trace file's array. Readers gather a request's by its id.
type entry struct {
	ID uint64 `json:"id"`

	ModelName    string `json:"model_name,omitempty"`
	ModelVersion *int64 `json:"model_version,omitempty"`
	RequestID    string `json:"request_id,omitempty"`
	ParentID     uint64 `json:"parent_id,omitempty"`
	BatchID      uint64 `json:"batch_id,omitempty"`
	BatchSize    int    `json:"batch_size,omitempty"`
	Error        string `json:"error,omitempty"`

	Timestamps []timestamp `json:"timestamps,omitempty"`

	Activity string       `json:"activity,omitempty"`
	Tensor   *tensorEntry `json:"tensor,omitempty"`
}

type timestamp struct {
	Name string `json:"name"`
	NS   int64  `json:"ns"`
}

type tensorEntry struct {
	Name  string `json:"name"`
	Data  string `json:"data"`
	Shape string `json:"shape"`
	Type  string `json:"dtype"`
}

// appendCall appends a complete trace's entries, each after a comma.
func appendCall(out []byte, c *Call) []byte {
	add := func(e entry) {
		text, _ := json.Marshal(e) // its fields all encode
		out = append(append(out, ',', '\n'), text...)
	}
	// One to an entry, as Triton has them. They are the wall clock's at the call's start,
	// and monotonic from there.
	addStamps := func(id uint64, stamps []stamp) {
		if c.sampler.settings.Level&Timestamps == 0 {
			return
		}
		for _, s := range stamps {
			add(entry{ID: id, Timestamps: []timestamp{{s.name, c.began.UnixNano() + s.at.Sub(c.began).Nanoseconds()}}})
		}
	}

	c.mu.Lock()
	outer, err := c.stamps(), c.err
	c.mu.Unlock()
	if len(c.steps) == 0 {
		add(entry{ID: c.id, ModelName: c.model, Error: errorText(err)})
	}
	for _, s := range c.steps {
		add(entry{
			ID: s.id, ModelName: s.model, ModelVersion: &s.version, RequestID: s.requestID, ParentID: s.parentID,
			BatchID: s.batch.id, BatchSize: s.batch.rows, Error: errorText(s.err),
		})
		addStamps(s.id, slices.Insert(s.stamps(), 2, slices.Concat(s.compute, s.activities)...))
		for i := range s.tensors {
			t := &s.tensors[i]
			add(entry{ID: s.id, Activity: t.activity, Tensor: &tensorEntry{t.Name, elementsOf(&t.Tensor), dimsOf(t.Shape), t.Type.String()}})
		}
	}
	addStamps(c.id, outer)
	return out
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return keep(err.Error())
}

func dimsOf(shape tensor.Shape) string {
	var out []byte
	for _, dim := range shape {
		out = strconv.AppendInt(append(out, ','), dim, 10)
	}
	return string(out[min(1, len(out)):])
}

// elementsOf lists a tensor's elements with commas between them, and strings in quotes.
func elementsOf(t *tensor.Tensor) string {
	var out []byte
	if t.Type == tensor.Bytes {
		for element := range tensor.Strings(t.Data) {
			out = strconv.AppendQuote(append(out, ','), string(element))
		}
	} else {
		for element := range slices.Chunk(t.Data, max(1, t.Type.Size())) {
			out = appendNumber(append(out, ','), t.Type, element)
		}
	}
	return string(out[min(1, len(out)):])
}

func appendNumber(out []byte, t tensor.DataType, element []byte) []byte {
	var wide [8]byte
	copy(wide[:], element)
	bits := binary.LittleEndian.Uint64(wide[:])
	switch t {
	case tensor.FP16:
		return strconv.AppendFloat(out, float64(tensor.FromFP16(uint16(bits))), 'g', -1, 32)
	case tensor.BF16:
		return strconv.AppendFloat(out, float64(tensor.FromBF16(uint16(bits))), 'g', -1, 32)
	case tensor.FP32:
		return strconv.AppendFloat(out, float64(math.Float32frombits(uint32(bits))), 'g', -1, 32)
	case tensor.FP64:
		return strconv.AppendFloat(out, math.Float64frombits(bits), 'g', -1, 64)
	case tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		unused := 64 - 8*len(element)
		return strconv.AppendInt(out, int64(bits)<<unused>>unused, 10)
	default:
		return strconv.AppendUint(out, bits, 10)
	}
}
