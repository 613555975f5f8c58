package service

import (
	"context"
	"errors"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/internal/tracing"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// TraceSetting changes and returns the trace settings of the server or of a model.
func (s *Service) TraceSetting(ctx context.Context, in *pb.TraceSettingRequest) (*pb.TraceSettingResponse, error) {
	if name := in.GetModelName(); name != "" {
		if _, err := s.Repository.Statistics(ctx, name, ""); err != nil { // It checks the name, and loads nothing.
			return nil, err
		}
	}
	changes := map[string][]string{}
	for key, value := range in.GetSettings() {
		changes[key] = value.GetValue()
	}
	settings, err := s.Tracer.Update(in.GetModelName(), changes)
	if errors.Is(err, tracing.ErrNoFiles) {
		return nil, backend.Errorf(backend.Unsupported, "%w", err)
	} else if err != nil {
		return nil, invalid("%w", err)
	}
	out := &pb.TraceSettingResponse{Settings: map[string]*pb.TraceSettingResponse_SettingValue{}}
	for key, values := range settings {
		out.Settings[key] = &pb.TraceSettingResponse_SettingValue{Value: values}
	}
	return out, nil
}

// LogSettings changes all of the given settings or none, and returns them all.
func (s *Service) LogSettings(_ context.Context, in *pb.LogSettingsRequest) (*pb.LogSettingsResponse, error) {
	now, err := s.LogControl.Update(func(settings *logging.Settings) error {
		for key, value := range in.GetSettings() {
			if err := setLog(settings, key, value); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, invalid("%w", err)
	}
	type value = pb.LogSettingsResponse_SettingValue
	flag := func(on bool) *value {
		return &value{ParameterChoice: &pb.LogSettingsResponse_SettingValue_BoolParam{BoolParam: on}}
	}
	text := func(text string) *value {
		return &value{ParameterChoice: &pb.LogSettingsResponse_SettingValue_StringParam{StringParam: text}}
	}
	return &pb.LogSettingsResponse{Settings: map[string]*value{
		"log_file": text(now.File), "log_format": text(now.Format),
		"log_info": flag(now.Info), "log_warning": flag(now.Warning), "log_error": flag(now.Error),
		"log_verbose_level": {ParameterChoice: &pb.LogSettingsResponse_SettingValue_Uint32Param{Uint32Param: now.Verbose}},
	}}, nil
}

func setLog(settings *logging.Settings, key string, value *pb.LogSettingsRequest_SettingValue) error {
	flags := map[string]*bool{"log_info": &settings.Info, "log_warning": &settings.Warning, "log_error": &settings.Error}
	switch choice := value.GetParameterChoice().(type) {
	case nil:
		return nil // tritonclient's way to leave a setting as it is.
	case *pb.LogSettingsRequest_SettingValue_BoolParam:
		if flags[key] != nil {
			*flags[key] = choice.BoolParam
			return nil
		}
	case *pb.LogSettingsRequest_SettingValue_Uint32Param:
		if key == "log_verbose_level" {
			settings.Verbose = choice.Uint32Param
			return nil
		}
	case *pb.LogSettingsRequest_SettingValue_StringParam:
		if key == "log_format" {
			settings.Format = choice.StringParam
			return nil
		}
	}
	if key == "log_file" {
		return invalid("log file location can not be updated through network protocol; use --log-file")
	}
	return invalid("cannot set %q to that; log_info, log_warning and log_error take true or false, "+
		"log_verbose_level a number from 0, and log_format a name", key)
}
