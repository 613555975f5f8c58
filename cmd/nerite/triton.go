package main

import (
	"errors"
	"math"
	"strings"
)

// declareTriton covers the flags of tritonserver that are old spellings, have no meaning here, or
// ask for what Nerite lacks.
func (s *settings) declareTriton(g group) {
	o := &s.options
	g.list(&o.Repositories, "model-store", "the same as --model-repository")
	g.bool(&o.Models.NoAutoComplete, "strict-model-config", false, "the same as --disable-auto-complete-config")
	number(g, &o.Limits.RequestBytes, "http-max-input-size", 0, 1, math.MaxInt64>>8, "the same as --max-request-bytes, so it also bounds gRPC")
	for _, key := range []string{"level", "rate", "count"} {
		g.add("trace-"+key, "string", "", "the same as --trace-config="+key+"=…", func(text string) error {
			s.traceConfig = append(s.traceConfig, key+"="+text)
			return nil
		})
	}

	for _, unused := range [][2]string{
		{"http-thread-count grpc-infer-thread-count buffer-manager-thread-count", "requests are spread over the cores as they come"},
		{"grpc-infer-allocation-pool-size grpc-max-response-pool-size pinned-memory-pool-byte-size cuda-memory-pool-byte-size " +
			"cuda-virtual-address-size", "buffers are pooled as they are needed"},
		{"grpc-http2-max-pings-without-data", "--grpc-keepalive-time alone decides when the server pings"},
		{"enable-peer-access min-supported-compute-capability model-load-gpu-limit", "ONNX Runtime and Python models manage their GPUs"},
		{"host-policy", "instances are not pinned to cores"},
		{"rate-limit rate-limit-resource", "an instance runs whenever it has work"},
		{"cache-config cache-directory response-cache-byte-size", "there is no response cache, so every request is computed"},
		{"metrics-interval-ms", "metrics are read at each scrape"},
		{"metrics-config", "counters and histograms are always on; use the nerite_*_seconds histograms in place of summaries"},
		{"repoagent-directory", "there are no repository agents"},
		{"trace-log-frequency", "traces go to an OpenTelemetry collector"},
		{"sagemaker-port sagemaker-safe-port-range sagemaker-thread-count vertex-ai-port vertex-ai-thread-count " +
			"vertex-ai-default-model", "there are no SageMaker or Vertex AI endpoints"},
	} {
		for name := range strings.FieldsSeq(unused[0]) {
			g.add(name, "string", "", "has no effect: "+unused[1], func(string) error {
				s.warnings = append(s.warnings, "--"+name+" has no effect: "+unused[1])
				return nil
			})
		}
	}

	for _, lacking := range [][3]string{
		{"model-namespacing", "bool", "model names must be unique across repositories"},
		{"allow-sagemaker", "bool", "there is no SageMaker endpoint; use the v2 protocol"},
		{"allow-vertex-ai", "bool", "there is no Vertex AI endpoint; use the v2 protocol"},
		{"trace-file", "string", "traces go to an OpenTelemetry collector; use --trace-config=opentelemetry,url=URL"},
	} {
		g.add(lacking[0], lacking[1], "", "is refused: "+lacking[2], func(text string) error {
			if on, ok := parseBool(text); ok && !on && lacking[1] == "bool" {
				return nil
			}
			return errors.New("it is not supported: " + lacking[2])
		})
	}
}
