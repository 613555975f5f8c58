package server

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/httpapi"
)

const rpc = "RPC /inference.GRPCInferenceService/"

// guarded has every route and RPC, under the token that it needs and its restricted-API area.
// "SCRAPE" is a GET on the metrics port, and MODEL stands for a model with and without a version.
var guarded = []struct {
	right, area string
	calls       []string
}{
	{"none", "health", []string{
		"GET /v2/health/live", "GET /v2/health/ready", "GET MODEL/ready", rpc + "ServerLive", rpc + "ServerReady", rpc + "ModelReady",
		"RPC /grpc.health.v1.Health/Check", "RPC /grpc.health.v1.Health/List", "RPC /grpc.health.v1.Health/Watch",
	}},
	{"none", "", []string{"GET /ui", "GET /ui/{file}", "GET /ui/{$}"}},
	{"infer", "metadata", []string{
		"GET /v2", "GET /v2/{$}", "GET /openapi.json", "GET /v1/models/{model}", "GET MODEL", rpc + "ServerMetadata", rpc + "ModelMetadata",
		"RPC /grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "RPC /grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
	}},
	{"infer", "inference", []string{
		"POST MODEL/infer", "POST MODEL/generate", "POST MODEL/generate_stream", rpc + "ModelInfer", rpc + "ModelStreamInfer",
		"POST /v1/chat/completions", "POST /v1/completions",
		"POST /v1/embeddings", "POST /v1/classify", "POST /v1/rerank", "POST /v2/rerank", "POST /rerank",
	}},
	{"infer", "model-config", []string{"GET MODEL/config", rpc + "ModelConfig"}},
	{"infer", "statistics", []string{"GET /v2/models/stats", "GET MODEL/stats", "GET /ui/state", rpc + "ModelStatistics"}},
	{"infer", "shared-memory", []string{
		"GET /v2/systemsharedmemory/status", "GET /v2/systemsharedmemory/region/{region}/status",
		"POST /v2/systemsharedmemory/region/{region}/register",
		"POST /v2/systemsharedmemory/unregister", "POST /v2/systemsharedmemory/region/{region}/unregister",
		"GET /v2/cudasharedmemory/status", "GET /v2/cudasharedmemory/region/{region}/status",
		"POST /v2/cudasharedmemory/region/{region}/register",
		"POST /v2/cudasharedmemory/unregister", "POST /v2/cudasharedmemory/region/{region}/unregister",
		rpc + "SystemSharedMemoryStatus", rpc + "SystemSharedMemoryRegister", rpc + "SystemSharedMemoryUnregister",
		rpc + "CudaSharedMemoryStatus", rpc + "CudaSharedMemoryRegister", rpc + "CudaSharedMemoryUnregister",
	}},
	{"infer", "model-repository", []string{"POST /v2/repository/index", "GET /v1/models", rpc + "RepositoryIndex"}},
	{"admin", "model-repository", []string{
		"POST /v2/repository/models/{model}/load", "POST /v2/repository/models/{model}/unload",
		rpc + "RepositoryModelLoad", rpc + "RepositoryModelUnload",
	}},
	{"admin", "trace", []string{
		"GET /v2/trace/setting", "POST /v2/trace/setting",
		"GET /v2/models/{model}/trace/setting", "POST /v2/models/{model}/trace/setting", rpc + "TraceSetting",
	}},
	{"admin", "logging", []string{"GET /v2/logging", "POST /v2/logging", rpc + "LogSettings"}},
	{"infer", "", []string{"SCRAPE /metrics", "SCRAPE /metrics/{$}"}},
	{"admin", "", []string{"SCRAPE /debug/pprof/", "SCRAPE /debug/pprof/profile", "SCRAPE /debug/pprof/trace"}},
}

type rule struct{ right, area string }

func rules() map[string]rule {
	all := map[string]rule{}
	for _, group := range guarded {
		for _, call := range group.calls {
			for _, model := range []string{"/v2/models/{model}", "/v2/models/{model}/versions/{version}"} {
				all[strings.Replace(call, "MODEL", model, 1)] = rule{group.right, group.area}
			}
		}
	}
	return all
}

func tokenFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "tokens")
	if err := os.WriteFile(path, []byte("infer user-token\nadmin admin-token\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// startEmpty starts a server without models.
func startEmpty(t *testing.T, options Options) *Server {
	options.Repositories, options.Models.Explicit = []string{t.TempDir()}, true
	options.Profiling, options.NoGPUMetrics, options.Security.AllowSharedMemory = true, true, true
	s, err := Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return s
}

func onLoopback(options Options) Options {
	options.HTTP.Address, options.GRPC.Address, options.Metrics.Address = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1:0"
	return options
}

// A prober says how the guards answer a call. What the call itself then makes of it is no matter.
type prober struct {
	*testing.T
	addresses Addresses
	conn      *grpc.ClientConn
	body      string
	message   proto.Message
}

func probe(t *testing.T, addresses Addresses) *prober {
	conn, err := grpc.NewClient(addresses.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return &prober{t, addresses, conn, "{}", &emptypb.Empty{}}
}

func (p *prober) expect(call string, headers map[string]string, want codes.Code) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), 20*time.Second)
	defer cancel()
	method, path, _ := strings.Cut(call, " ")
	path = strings.NewReplacer("{model}", "m", "{version}", "1", "{region}", "r", "{$}", "").Replace(path)
	var got codes.Code
	switch method {
	case "RPC":
		got = p.overGRPC(ctx, path, headers)
	case "SCRAPE":
		got = p.overHTTP(ctx, "GET", p.addresses.Metrics+path+"?seconds=1", headers)
	default:
		got = p.overHTTP(ctx, method, p.addresses.HTTP+path, headers)
	}
	if got != want {
		p.Errorf("%s with %v: got %v, want %v", call, headers, got, want)
	}
}

func (p *prober) overHTTP(ctx context.Context, method, target string, headers map[string]string) codes.Code {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+target, strings.NewReader(p.body))
	if err != nil {
		p.Fatal(err)
	}
	for key, value := range headers {
		request.Header.Set(key, value)
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		p.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); strings.Contains(string(body), "there is no route") {
		return codes.Unimplemented
	}
	return map[int]codes.Code{401: codes.Unauthenticated, 403: codes.PermissionDenied, 405: codes.Unimplemented}[response.StatusCode]
}

// overGRPC makes every call as a stream of one message, which is what a unary call is on the wire.
func (p *prober) overGRPC(ctx context.Context, method string, headers map[string]string) codes.Code {
	for key, value := range headers {
		if key != "authorization" {
			key = "triton-grpc-protocol-" + key
		}
		ctx = metadata.AppendToOutgoingContext(ctx, key, value)
	}
	stream, err := p.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		p.Fatal(err)
	}
	_, _ = stream.SendMsg(p.message), stream.CloseSend() // The status comes with the answer.
	if err = stream.RecvMsg(&emptypb.Empty{}); errors.Is(err, io.EOF) {
		return codes.OK
	}
	switch code := status.Code(err); code {
	case codes.Unauthenticated, codes.PermissionDenied, codes.DeadlineExceeded, codes.Unavailable:
		return code
	}
	return codes.OK
}

func TestEveryRouteAndRPCHasARow(t *testing.T) {
	s := startEmpty(t, onLoopback(Options{}))
	var served []string
	for _, route := range httpapi.Routes() {
		served = append(served, route.Method+" "+route.Path)
	}
	for _, route := range (&Server{options: s.options, service: s.service, registry: prometheus.NewRegistry()}).metricsRoutes() {
		served = append(served, strings.Replace(route.Method, "GET", "SCRAPE", 1)+" "+route.Path)
	}
	for name, service := range s.grpc.GetServiceInfo() {
		for _, method := range service.Methods {
			served = append(served, "RPC /"+name+"/"+method.Name)
		}
	}
	slices.Sort(served)
	if diff := cmp.Diff(slices.Sorted(maps.Keys(rules())), served); diff != "" {
		t.Errorf("the table (-) and the server (+) differ:\n%s", diff)
	}
}

func TestEveryCallNeedsItsToken(t *testing.T) {
	p := probe(t, startEmpty(t, onLoopback(Options{Security: SecurityOptions{TokenFile: tokenFile(t)}})).Addresses())
	rights := []string{"none", "infer", "admin"}
	for call, rule := range rules() {
		for credential, has := range map[string]string{
			"": "none", "Bearer": "none", "Bearer wrong": "none", "Bearer admin-toke": "none", "Basic admin-token": "none",
			"admin-token": "none", "Bearer user-token": "infer", "bearer admin-token": "admin",
		} {
			want, headers := codes.OK, map[string]string{"authorization": credential}
			if slices.Index(rights, has) < slices.Index(rights, rule.right) {
				want = map[string]codes.Code{"none": codes.Unauthenticated, "infer": codes.PermissionDenied}[has]
			}
			if credential == "" {
				headers = nil
			}
			if p.expect(call, headers, want); strings.HasPrefix(call, "GET ") {
				p.expect(strings.Replace(call, "GET", "HEAD", 1), headers, want)
			}
		}
	}
}

func TestEveryCallNeedsTheHeaderOfItsRestrictedArea(t *testing.T) {
	var restrictions []string
	for _, group := range guarded {
		if text := group.area + ":key=" + group.area; group.area != "" && !slices.Contains(restrictions, text) {
			restrictions = append(restrictions, text)
		}
	}
	restricted := Listener{Restrictions: restrictions}
	p := probe(t, startEmpty(t, onLoopback(Options{HTTP: restricted, GRPC: restricted})).Addresses())
	for call, rule := range rules() {
		if rule.area != "" {
			p.expect(call, nil, codes.PermissionDenied)
			p.expect(call, map[string]string{"key": rule.area + "x"}, codes.PermissionDenied)
			p.expect(call, map[string]string{"key": rule.area}, codes.OK)
		}
	}
}

func TestTokenAndRestrictionAreBothNeeded(t *testing.T) {
	restricted := Listener{Restrictions: []string{"logging:key=value"}}
	options := Options{HTTP: restricted, GRPC: restricted, Security: SecurityOptions{TokenFile: tokenFile(t)}}
	p := probe(t, startEmpty(t, onLoopback(options)).Addresses())
	for _, call := range []string{"GET /v2/logging", rpc + "LogSettings"} {
		p.expect(call, map[string]string{"key": "value"}, codes.Unauthenticated)
		p.expect(call, map[string]string{"authorization": "Bearer admin-token"}, codes.PermissionDenied)
		p.expect(call, map[string]string{"authorization": "Bearer admin-token", "key": "value"}, codes.OK)
	}
}

// A posing listener is on loopback, whatever address it reports.
type posing struct {
	net.Listener
	ip net.IP
}

func (p posing) Addr() net.Addr { return &net.TCPAddr{IP: p.ip} }

func TestOverridesBeyondLoopbackNeedACredentialOrTheFlag(t *testing.T) {
	for name, c := range map[string]struct {
		ip           net.IP
		security     SecurityOptions
		restrictions []string
		want         codes.Code
	}{
		"loopback":           {ip: net.IPv6loopback},
		"every interface":    {ip: net.IPv4zero, want: codes.PermissionDenied},
		"one interface":      {ip: net.IPv4(192, 0, 2, 1), want: codes.PermissionDenied},
		"another area's key": {ip: net.IPv4zero, restrictions: []string{"inference:key=value"}, want: codes.PermissionDenied},
		"repository's key":   {ip: net.IPv4zero, restrictions: []string{"model-repository:key=value"}},
		"admin token":        {ip: net.IPv4zero, security: SecurityOptions{TokenFile: tokenFile(t)}},
		"flag":               {ip: net.IPv4zero, security: SecurityOptions{AllowRemoteOverrides: true}},
	} {
		t.Run(name, func(t *testing.T) {
			s := startEmpty(t, Options{Security: c.security})
			for prefix, listener := range map[string]*net.Listener{"": &s.listeners.http, "triton-grpc-protocol-": &s.listeners.grpc} {
				gate, gateErr := auth.NewGate(s.tokens, c.restrictions, prefix)
				opened, err := open(t.Context(), Listener{Address: "127.0.0.1:0"})
				if err = errors.Join(gateErr, err); err != nil {
					t.Fatal(err)
				}
				start := s.startGRPC
				if *listener = opened; prefix == "" {
					start = s.startHTTP
				}
				start(s.endpoint(Listener{}, gate, posing{opened, c.ip}), opened)
			}
			p, headers := probe(t, s.Addresses()), map[string]string{"authorization": "Bearer admin-token", "key": "value"}
			for _, call := range []string{"POST /v2/repository/models/m/load", rpc + "RepositoryModelLoad"} {
				p.body, p.message = "{}", &pb.RepositoryModelLoadRequest{ModelName: "m"}
				p.expect(call, headers, codes.OK)
				config := &pb.ModelRepositoryParameter{ParameterChoice: &pb.ModelRepositoryParameter_StringParam{StringParam: "{}"}}
				p.body = `{"parameters": {"config": "{}"}}`
				p.message = &pb.RepositoryModelLoadRequest{ModelName: "m", Parameters: map[string]*pb.ModelRepositoryParameter{"config": config}}
				p.expect(call, headers, c.want)
			}
		})
	}
}
