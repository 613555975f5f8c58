package httpapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/internal/tritonjson"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/service"
)

// writeMessage and writeJSON send the result of a call, unless it failed.
func writeMessage(w http.ResponseWriter, message proto.Message, err error) error {
	if err != nil {
		return err
	}
	text, err := tritonjson.Marshal(message)
	return writeJSON(w, json.RawMessage(text), err)
}

func writeJSON(w http.ResponseWriter, value any, err error) error {
	if err != nil {
		return err
	}
	text, err := json.Marshal(value)
	if err == nil {
		w.Header()["Content-Type"] = jsonType
		writeAll(w, text, nil)
	}
	return err
}

// readJSON leaves the value as it is if the body is empty.
func (a *api) readJSON(w http.ResponseWriter, r *http.Request, value any) error {
	body, owner, err := a.readBody(w, r, 0)
	if err != nil {
		return err
	}
	defer owner.Release()
	if body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF"))); len(body) == 0 {
		return nil
	}
	if err := budget.From(r.Context()).Reserve(service.DecodedSize(body)); err != nil {
		return err
	}
	if err := json.Unmarshal(body, value); err != nil {
		return invalid("failed to parse the request JSON buffer: %w", err)
	}
	return nil
}

func (a *api) serverMetadata(w http.ResponseWriter, r *http.Request) error {
	out, err := a.ServerMetadata(r.Context(), nil)
	return writeMessage(w, out, err)
}

// writeHealth answers Triton's clients by the status, which is 400 and not 503 for false, and
// KServe's by the body.
func writeHealth(w http.ResponseWriter, healthy bool, body map[string]any, err error) error {
	if err == nil && !healthy {
		w.Header()["Content-Type"] = jsonType
		w.WriteHeader(http.StatusBadRequest)
	}
	return writeJSON(w, body, err)
}

func (a *api) serverLive(w http.ResponseWriter, r *http.Request) error {
	out, err := a.ServerLive(r.Context(), nil)
	return writeHealth(w, out.GetLive(), map[string]any{"live": out.GetLive()}, err)
}

func (a *api) serverReady(w http.ResponseWriter, r *http.Request) error {
	out, err := a.ServerReady(r.Context(), nil)
	return writeHealth(w, out.GetReady(), map[string]any{"ready": out.GetReady()}, err)
}

func (a *api) modelReady(w http.ResponseWriter, r *http.Request) error {
	out, err := a.ModelReady(r.Context(), &pb.ModelReadyRequest{Name: r.PathValue("model"), Version: r.PathValue("version")})
	return writeHealth(w, out.GetReady(), map[string]any{"name": r.PathValue("model"), "ready": out.GetReady()}, err)
}

func (a *api) modelMetadata(w http.ResponseWriter, r *http.Request) error {
	out, err := a.ModelMetadata(r.Context(), &pb.ModelMetadataRequest{Name: r.PathValue("model"), Version: r.PathValue("version")})
	return writeMessage(w, out, err)
}

func (a *api) modelConfig(w http.ResponseWriter, r *http.Request) error {
	config, err := a.configOf(r)
	return writeMessage(w, config, err)
}

func (a *api) statistics(w http.ResponseWriter, r *http.Request) error {
	out, err := a.ModelStatistics(r.Context(), &pb.ModelStatisticsRequest{Name: r.PathValue("model"), Version: r.PathValue("version")})
	return writeMessage(w, out, err)
}

func (a *api) index(w http.ResponseWriter, r *http.Request) error {
	var in struct{ Ready any }
	if err := a.readJSON(w, r, &in); err != nil {
		return err
	}
	ready, isBool := in.Ready.(bool)
	if !isBool && in.Ready != nil {
		return invalid("Invalid value for 'ready': expected a boolean")
	}
	index, err := a.Repository.Index(r.Context(), ready)
	return writeJSON(w, index, err)
}

func (a *api) repositoryParameters(w http.ResponseWriter, r *http.Request) (map[string]*pb.ModelRepositoryParameter, error) {
	var in struct{ Parameters map[string]any }
	if err := a.readJSON(w, r, &in); err != nil {
		return nil, err
	}
	parameters := map[string]*pb.ModelRepositoryParameter{}
	for key, value := range in.Parameters {
		parameter := &pb.ModelRepositoryParameter{} // The service refuses one of any other type.
		switch value := value.(type) {
		case nil: // Generated clients write what they leave out like this.
			continue
		case bool:
			parameter.ParameterChoice = &pb.ModelRepositoryParameter_BoolParam{BoolParam: value}
		case string:
			parameter.ParameterChoice = &pb.ModelRepositoryParameter_StringParam{StringParam: value}
			if strings.HasPrefix(key, "file:") {
				content, err := base64.StdEncoding.DecodeString(value)
				if err != nil {
					return nil, invalid("the parameter %q is not base64: %w", key, err)
				}
				parameter.ParameterChoice = &pb.ModelRepositoryParameter_BytesParam{BytesParam: content}
			}
		}
		parameters[key] = parameter
	}
	return parameters, nil
}

func (a *api) load(w http.ResponseWriter, r *http.Request) (err error) {
	in := &pb.RepositoryModelLoadRequest{ModelName: r.PathValue("model")}
	if in.Parameters, err = a.repositoryParameters(w, r); err != nil {
		return err
	}
	if err = service.CheckOverride(in, a.Trusted); err == nil {
		_, err = a.RepositoryModelLoad(r.Context(), in)
	}
	return err
}

func (a *api) unload(w http.ResponseWriter, r *http.Request) (err error) {
	in := &pb.RepositoryModelUnloadRequest{ModelName: r.PathValue("model")}
	if in.Parameters, err = a.repositoryParameters(w, r); err == nil {
		_, err = a.RepositoryModelUnload(r.Context(), in)
	}
	return err
}

// readSettings returns the changes of a POST. A GET changes nothing.
func (a *api) readSettings(w http.ResponseWriter, r *http.Request) (changes map[string]any, err error) {
	if r.Method == http.MethodPost {
		err = a.readJSON(w, r, &changes)
	}
	return changes, err
}

func (a *api) logSettings(w http.ResponseWriter, r *http.Request) error {
	changes, err := a.readSettings(w, r)
	if err != nil {
		return err
	}
	in := &pb.LogSettingsRequest{Settings: map[string]*pb.LogSettingsRequest_SettingValue{}}
	for key, value := range changes {
		setting := &pb.LogSettingsRequest_SettingValue{}
		flag, isFlag := value.(bool)
		number, isNumber := value.(float64)
		text, isText := value.(string)
		switch {
		case isFlag:
			setting.ParameterChoice = &pb.LogSettingsRequest_SettingValue_BoolParam{BoolParam: flag}
		case isText:
			setting.ParameterChoice = &pb.LogSettingsRequest_SettingValue_StringParam{StringParam: text}
		case isNumber && number >= 0 && number == float64(uint32(number)):
			setting.ParameterChoice = &pb.LogSettingsRequest_SettingValue_Uint32Param{Uint32Param: uint32(number)}
		case value != nil:
			return invalid("%q is %v; expected true, false, a string or a whole number from 0", key, value)
		}
		in.Settings[key] = setting
	}
	out, err := a.LogSettings(r.Context(), in)
	settings := map[string]any{}
	for key, setting := range out.GetSettings() {
		for _, value := range setting.ProtoReflect().Range {
			settings[key] = value.Interface()
		}
	}
	return writeJSON(w, settings, err)
}

func (a *api) traceSettings(w http.ResponseWriter, r *http.Request) error {
	changes, err := a.readSettings(w, r)
	if err != nil {
		return err
	}
	in := &pb.TraceSettingRequest{ModelName: r.PathValue("model"), Settings: map[string]*pb.TraceSettingRequest_SettingValue{}}
	for key, value := range changes {
		items, isList := value.([]any)
		if !isList && value != nil {
			items = []any{value}
		}
		in.Settings[key] = &pb.TraceSettingRequest_SettingValue{}
		for _, item := range items {
			text, ok := item.(string)
			if number, isNumber := item.(float64); isNumber {
				text = strconv.FormatFloat(number, 'f', -1, 64)
			} else if !ok {
				return invalid("%q is %v; expected a string, a list of strings or null", key, value)
			}
			in.Settings[key].Value = append(in.Settings[key].Value, text)
		}
	}
	out, err := a.TraceSetting(r.Context(), in)
	settings := map[string]any{}
	for key, setting := range out.GetSettings() {
		if settings[key] = setting.GetValue(); key != "trace_level" {
			settings[key] = setting.GetValue()[0]
		}
	}
	return writeJSON(w, settings, err)
}
