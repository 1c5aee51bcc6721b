package cache

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// An entry in Redis is the magic, a little-endian CRC-32 of its key and body, and the
// body, a ModelInferResponse. The format's version is in its name too, so that servers
// of two releases do not overwrite each other's entries.
const (
	formatVersion = "1"
	magic         = "NESO" + formatVersion + "\n"
	namePrefix    = "neso:response:" + formatVersion + ":"
	headerSize    = len(magic) + crc32.Size
)

func (k key) name() string { return fmt.Sprintf("%s%x", namePrefix, k[:]) }

func checksum(k key, body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(k[:]), crc32.IEEETable, body)
}

func encode(k key, a *answer) ([]byte, error) {
	message := &pb.ModelInferResponse{Parameters: map[string]*pb.InferParameter{}}
	for i := range a.outputs {
		t := &a.outputs[i]
		message.Outputs = append(message.Outputs, &pb.ModelInferResponse_InferOutputTensor{Name: t.Name, Datatype: t.Type.String(), Shape: t.Shape})
		message.RawOutputContents = append(message.RawOutputContents, t.Data)
	}
	for _, p := range a.parameters {
		parameter := &pb.InferParameter{}
		switch v := p.Value.(type) {
		case bool:
			parameter.ParameterChoice = &pb.InferParameter_BoolParam{BoolParam: v}
		case int64:
			parameter.ParameterChoice = &pb.InferParameter_Int64Param{Int64Param: v}
		case uint64:
			parameter.ParameterChoice = &pb.InferParameter_Uint64Param{Uint64Param: v}
		case float64:
			parameter.ParameterChoice = &pb.InferParameter_DoubleParam{DoubleParam: v}
		case string:
			parameter.ParameterChoice = &pb.InferParameter_StringParam{StringParam: v}
		default:
			return nil, fmt.Errorf("parameter %s is a %T", infer.Quote(p.Key), v)
		}
		message.Parameters[p.Key] = parameter
	}
	data, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, headerSize), message)
	if err != nil {
		return nil, err
	}
	seal(k, data)
	return data, nil
}

// seal fills in the header.
func seal(k key, data []byte) {
	binary.LittleEndian.PutUint32(data[copy(data, magic):], checksum(k, data[headerSize:]))
}

func decode(k key, data []byte) (*answer, error) {
	if len(data) < headerSize || !bytes.HasPrefix(data, []byte(magic)) {
		return nil, errors.New("it is not in Neso's format")
	}
	body := data[headerSize:]
	if binary.LittleEndian.Uint32(data[len(magic):]) != checksum(k, body) {
		return nil, errors.New("its checksum is wrong")
	}
	var message pb.ModelInferResponse
	if err := proto.Unmarshal(body, &message); err != nil {
		return nil, err
	}
	contents := message.GetRawOutputContents()
	if len(contents) != len(message.GetOutputs()) {
		return nil, fmt.Errorf("it has %d outputs and bytes for %d", len(message.GetOutputs()), len(contents))
	}
	a := &answer{}
	for i, output := range message.GetOutputs() {
		t := tensor.Tensor{
			Name: output.GetName(), Type: tensor.ParseDataType(output.GetDatatype()),
			Shape: slices.Clip(output.GetShape()), Data: slices.Clip(contents[i]),
		}
		if err := t.Check(); err != nil {
			return nil, fmt.Errorf("output %s: %w", infer.Quote(t.Name), err)
		}
		a.outputs = append(a.outputs, t)
	}
	for _, name := range slices.Sorted(maps.Keys(message.GetParameters())) {
		p := infer.Parameter{Key: name}
		switch v := message.GetParameters()[name].GetParameterChoice().(type) {
		case *pb.InferParameter_BoolParam:
			p.Value = v.BoolParam
		case *pb.InferParameter_Int64Param:
			p.Value = v.Int64Param
		case *pb.InferParameter_Uint64Param:
			p.Value = v.Uint64Param
		case *pb.InferParameter_DoubleParam:
			p.Value = v.DoubleParam
		case *pb.InferParameter_StringParam:
			p.Value = v.StringParam
		default:
			return nil, fmt.Errorf("parameter %s has no value", infer.Quote(name))
		}
		a.parameters = append(a.parameters, p)
	}
	return a, nil
}
