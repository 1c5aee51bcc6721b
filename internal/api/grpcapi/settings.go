package grpcapi

import (
	"context"

	"neso/internal/pb"
)

func (c control) TraceSetting(_ context.Context, in *pb.TraceSettingRequest) (*pb.TraceSettingResponse, error) {
	change := map[string][]string{}
	for key, value := range in.Settings {
		change[key] = value.GetValue()
	}
	settings, err := c.settings.Trace(c.engine, in.ModelName, change)
	if err != nil {
		return nil, err
	}
	reply := &pb.TraceSettingResponse{Settings: map[string]*pb.TraceSettingResponse_SettingValue{}}
	for key, values := range settings {
		for i := range values {
			values[i] = validText(values[i])
		}
		reply.Settings[key] = &pb.TraceSettingResponse_SettingValue{Value: values}
	}
	return reply, nil
}

func (c control) LogSettings(_ context.Context, in *pb.LogSettingsRequest) (*pb.LogSettingsResponse, error) {
	change := map[string]any{}
	for key, value := range in.Settings {
		switch choice := value.GetParameterChoice().(type) {
		case *pb.LogSettingsRequest_SettingValue_BoolParam:
			change[key] = choice.BoolParam
		case *pb.LogSettingsRequest_SettingValue_Uint32Param:
			change[key] = int64(choice.Uint32Param)
		case *pb.LogSettingsRequest_SettingValue_StringParam:
			change[key] = choice.StringParam
		}
	}
	settings, err := c.settings.Log(change)
	if err != nil {
		return nil, err
	}
	reply := &pb.LogSettingsResponse{Settings: map[string]*pb.LogSettingsResponse_SettingValue{}}
	for key, value := range settings {
		out := new(pb.LogSettingsResponse_SettingValue)
		switch value := value.(type) {
		case bool:
			out.ParameterChoice = &pb.LogSettingsResponse_SettingValue_BoolParam{BoolParam: value}
		case int64:
			out.ParameterChoice = &pb.LogSettingsResponse_SettingValue_Uint32Param{Uint32Param: uint32(value)}
		case string:
			out.ParameterChoice = &pb.LogSettingsResponse_SettingValue_StringParam{StringParam: validText(value)}
		}
		reply.Settings[key] = out
	}
	return reply, nil
}
