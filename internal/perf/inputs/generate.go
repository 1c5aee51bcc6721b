package inputs

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/tensor"
)

const (
	defaultStringLength = 128
	letters             = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	// Unless told how many, there are as many requests as fit these bounds, or one.
	usualCount = 16
	usualBytes = 16 << 20
)

// generate makes the samples for every row of every request.
func (m *model) generate(options Options, zero bool) ([]sample, error) {
	g := generator{
		random: rand.New(rand.NewPCG(options.Seed, 0)), zero: zero, signed: options.Signed,
		text: options.StringData, length: cmp.Or(options.StringLength, defaultStringLength),
	}
	ports, err := m.portsToGenerate(options.VariableSize)
	if err != nil {
		return nil, err
	}
	size := 0.0 // of a request; a float cannot overflow
	for _, p := range ports {
		count, ok := p.usual().Elements()
		if !ok {
			return nil, errTooLarge
		}
		each := float64(p.kind.Size())
		if p.kind == tensor.Bytes {
			each = 4 + float64(cmp.Or(len(g.text), g.length))
		}
		size += float64(count) * each * float64(m.batchSize)
	}
	if size > maxRequestBytes {
		return nil, errTooLarge
	}

	requests := cmp.Or(options.Count, min(max(usualBytes/int(size+1), 1), usualCount))
	// Beyond this many rows they repeat, so that a huge batch of small rows is quick to make.
	const maxSamples = 1 << 16
	samples := make([]sample, min(requests*min(m.batchSize, maxSamples), maxSamples))
	for i := range samples {
		for _, p := range ports {
			samples[i] = append(samples[i], p.tensor(p.usual(), g.data(p)))
		}
	}
	return samples, nil
}

// portsToGenerate leaves out optional inputs, since they tend to be settings
// that a random value would break, unless --shape names them or none is required.
func (m *model) portsToGenerate(variableSize int64) ([]port, error) {
	wanted := func(p port) bool { return !p.optional || p.given != nil }
	all := !slices.ContainsFunc(m.ports, wanted)
	var ports []port
	var omitted, lacking, flags []string
	for _, p := range m.ports {
		switch flag := p.flag(); {
		case !all && !wanted(p):
			omitted = append(omitted, p.name)
			continue
		case variableSize > 0 && slices.Contains(p.usual(), tensor.Variable):
			p.given = slices.Clone(p.usual())
			for i, size := range p.given {
				if size == tensor.Variable {
					p.given[i] = variableSize
				}
			}
			m.note("input %s is sent with the shape %v; choose another with %s", infer.Quote(p.name), p.given, flag)
		case slices.Contains(p.usual(), tensor.Variable):
			lacking, flags = append(lacking, infer.Quote(p.name)+" "+p.dims.String()), append(flags, flag)
		case p.shapeTensor:
			m.note("input %s is a shape tensor and is filled with ones; give its real values with --input-data", infer.Quote(p.name))
		}
		ports = append(ports, p)
	}
	if len(lacking) > 0 {
		return nil, fmt.Errorf("the size of input %s can vary; add %s with a size for each N, or give --input-data",
			strings.Join(lacking, " and "), strings.Join(flags, " "))
	}
	if len(omitted) > 0 {
		m.note("optional inputs are not sent (%s); name one in --shape or --input-data to send it", quoteAll(omitted))
	}
	return ports, nil
}

type generator struct {
	random *rand.Rand
	zero   bool
	signed bool
	text   string
	length int
}

func (g *generator) data(p port) []byte {
	count, _ := p.usual().Elements()
	if p.kind == tensor.Bytes {
		var data []byte
		for range count {
			data = tensor.AppendString(data, g.string())
		}
		return data
	}
	size := p.kind.Size()
	data := make([]byte, int(count)*size)
	if g.zero && !p.shapeTensor {
		return data
	}
	next := g.values(p)
	var element [8]byte
	for rest := data; len(rest) > 0; rest = rest[size:] {
		binary.LittleEndian.PutUint64(element[:], bits(p.kind, next()))
		copy(rest[:size], element[:])
	}
	return data
}

// values chooses numbers that any model accepts. An integer may index a table
// of two, as a token's type does, and a mask with holes would skip work.
func (g *generator) values(p port) func() float64 {
	switch {
	case p.shapeTensor || strings.Contains(strings.ToLower(p.name), "mask"):
		return func() float64 { return 1 }
	case p.kind == tensor.FP16 || p.kind == tensor.BF16 || p.kind == tensor.FP32 || p.kind == tensor.FP64:
		if g.signed {
			return func() float64 { return float64(2*g.random.Float32() - 1) }
		}
		return func() float64 { return float64(g.random.Float32()) }
	case p.kind == tensor.Uint8 && len(p.dims) >= 3: // pixels
		return func() float64 { return float64(g.random.IntN(256)) }
	default:
		return func() float64 { return float64(g.random.IntN(2)) }
	}
}

func bits(kind tensor.DataType, value float64) uint64 {
	switch kind {
	case tensor.FP16:
		return uint64(tensor.ToFP16(float32(value)))
	case tensor.BF16:
		return uint64(tensor.ToBF16(float32(value)))
	case tensor.FP32:
		return uint64(math.Float32bits(float32(value)))
	case tensor.FP64:
		return math.Float64bits(value)
	default:
		return uint64(value)
	}
}

func (g *generator) string() string {
	switch {
	case g.text != "":
		return g.text
	case g.zero:
		return strings.Repeat("0", g.length)
	}
	text := make([]byte, g.length)
	for i := range text {
		text[i] = letters[g.random.IntN(len(letters))]
	}
	return string(text)
}
