package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// interpret returns what the arguments come to, warnings aside.
func interpret(args ...string) (outcome string, warnings []string, err error) {
	var s settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	s.declare(flags)
	if err = flags.Parse(asTritonReads(flags, args)); err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("left over: %v", flags.Args())
	}
	if err == nil {
		err = s.resolve(flags)
	}
	return fmt.Sprintf("%+v %v %v %v", s.options, s.log, s.exitTime, s.backendConfig), s.warnings, err
}

// Every flag of tritonserver 2.70, with a value other than its default. What stands before a
// semicolon is what the flag needs beside it.
const (
	honouredFlags = `id=a exit-timeout-secs=1 model-store=a model-repository=a exit-on-error=false
		disable-auto-complete-config=true strict-model-config=true strict-readiness=false model-control-mode=explicit
		model-control-mode=poll;repository-poll-secs=1 model-control-mode=explicit;load-model=a model-config-name=a
		model-load-thread-count=1 model-load-retry-count=1 allow-http=false http-address=::1 http-port=1 reuse-http-port=true
		http-header-forward-pattern=a http-max-input-size=1 http-restricted-api=health:k=v allow-grpc=false grpc-address=::1
		grpc-port=1 reuse-grpc-port=true grpc-header-forward-pattern=a grpc-infer-response-compression-level=low
		grpc-keepalive-time=1 grpc-keepalive-timeout=1 grpc-keepalive-permit-without-calls=true grpc-http2-max-ping-strikes=0
		grpc-http2-min-recv-ping-interval-without-data=1 grpc-max-connection-age=1 grpc-max-connection-age-grace=1
		grpc-restricted-protocol=health:k=v log-verbose=1 log-info=false log-warning=false log-error=false log-format=ISO8601
		log-file=a allow-metrics=false allow-gpu-metrics=false allow-cpu-metrics=false metrics-address=::1 metrics-port=1
		trace-config=rate=1 trace-level=TIMESTAMPS trace-rate=1 trace-count=1 allow-client-shm=true backend-config=python,a=b`
	warnedFlags = `enable-peer-access=false http-thread-count=1 grpc-infer-thread-count=1 grpc-infer-allocation-pool-size=1
		grpc-max-response-pool-size=1 grpc-http2-max-pings-without-data=1 sagemaker-port=1 sagemaker-safe-port-range=1-2
		sagemaker-thread-count=1 vertex-ai-port=1 vertex-ai-thread-count=1 vertex-ai-default-model=a metrics-interval-ms=1
		metrics-config=summary_latencies=true cache-config=local,size=1 cache-directory=a response-cache-byte-size=1
		rate-limit=execution_count rate-limit-resource=a:1 pinned-memory-pool-byte-size=1 cuda-memory-pool-byte-size=0:1
		cuda-virtual-address-size=0:1 min-supported-compute-capability=7 buffer-manager-thread-count=1 host-policy=a,numa-node=0
		model-load-gpu-limit=0:0.5 backend-directory=a repoagent-directory=a trace-log-frequency=1 repository-poll-secs=1`
	// The TLS flags are refused while they would protect nothing; the security tests use them in earnest.
	refusedFlags = `model-namespacing=true allow-sagemaker=true allow-vertex-ai=true trace-file=a trace-config=mode=triton
		grpc-http2-max-ping-strikes=5 grpc-use-ssl-mutual=true grpc-server-cert=a grpc-server-key=a grpc-root-cert=a
		grpc-use-ssl=true;grpc-server-cert=a load-model=a http-port=70000`
)

func TestEveryTritonFlagIsHonouredOrWarnedAboutOrRefused(t *testing.T) {
	for entry := range strings.FieldsSeq(honouredFlags + " " + warnedFlags + " " + refusedFlags) {
		args := strings.Split("--"+strings.ReplaceAll(entry, ";", ";--"), ";")
		beside := slices.Clip(args[:len(args)-1])
		name, value, _ := strings.Cut(args[len(args)-1], "=")
		before, _, _ := interpret(beside...)
		joined, warnings, err := interpret(args...)
		if apart, _, apartErr := interpret(append(beside, name, value)...); apart != joined || (err == nil) != (apartErr == nil) {
			t.Errorf("%s %s differs from %s=%s: %v", name, value, name, value, apartErr)
		}
		switch {
		case slices.Contains(strings.Fields(refusedFlags), entry):
			if err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("%s: got %v, want a refusal that names it", entry, err)
			}
		case slices.Contains(strings.Fields(warnedFlags), entry):
			if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], name) {
				t.Errorf("%s: got %v and %q, want a warning that names it", entry, err, warnings)
			}
		case err != nil || len(warnings) > 0 || joined == before:
			t.Errorf("%s changes nothing, or gives %v and %q", entry, err, warnings)
		}
	}
}

func TestSpellingsOfTritonsLaunchScripts(t *testing.T) {
	want, _, _ := interpret("--model-repository=--odd", "--allow-client-shm=true", "--strict-readiness=false", "--log-verbose=1")
	got, _, err := interpret("--model-repo", "--odd", "--allow-client-shm", "--strict-readiness", "OFF", "--log-verbose", "true", "--allow-sagemaker", "0")
	if err != nil || got != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestWordThatIsNoBooleanIsRefused(t *testing.T) {
	if _, _, err := interpret("--exit-on-error=maybe"); err == nil || !strings.Contains(err.Error(), "expected true or false") {
		t.Errorf("got %v", err)
	}
}

func TestPortsAreOnLoopbackUnlessAFlagSaysOtherwise(t *testing.T) {
	for args, wants := range map[string]string{
		"":                                  "127.0.0.1:8000 127.0.0.1:8001 127.0.0.1:8002",
		"--host=0.0.0.0 --grpc-address=::1": "0.0.0.0:8000 [::1]:8001 0.0.0.0:8002",
		"--http-address=0.0.0.0":            "0.0.0.0:8000 127.0.0.1:8001 0.0.0.0:8002",
	} {
		got, _, _ := interpret(strings.Fields(args)...)
		for want := range strings.FieldsSeq(wants) {
			if !strings.Contains(got, "Address:"+want) {
				t.Errorf("%q does not listen on %s", args, want)
			}
		}
	}
}
