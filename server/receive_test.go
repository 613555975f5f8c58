package server_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server"
)

const (
	unary     = pb.GRPCInferenceService_ModelInfer_FullMethodName
	streaming = pb.GRPCInferenceService_ModelStreamInfer_FullMethodName
)

var everyKindOfCall = []string{
	unary, streaming, pb.GRPCInferenceService_RepositoryModelLoad_FullMethodName,
	"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch",
}

func head(compressed byte, size int) []byte {
	return binary.BigEndian.AppendUint32([]byte{compressed}, uint32(size))
}

func framed(compressed byte, body []byte) []byte { return append(head(compressed, len(body)), body...) }

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

// rawCall sends bytes as a gRPC call's body, which it ends only if told to, and returns the status.
func (f *fixture) rawCall(method, encoding string, body []byte, end bool) string {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), 20*time.Second)
	defer cancel()
	reader, writer := io.Pipe()
	defer writer.Close()
	context.AfterFunc(ctx, func() { reader.Close() })
	go func() {
		if _, _ = writer.Write(body); end {
			writer.Close()
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+f.Addresses().GRPC+method, reader)
	f.must(err)
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Grpc-Encoding": {encoding}}
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	f.must(err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	f.must(err)
	fields := response.Trailer
	if len(fields) == 0 {
		fields = response.Header
	}
	return "status " + fields.Get("Grpc-Status") + ": " + fields.Get("Grpc-Message")
}

func TestMessageThatNeverArrivesTimesOut(t *testing.T) {
	f := newFixture(t, nil).start(server.Options{Limits: server.Limits{BodyTime: 50 * time.Millisecond}})
	for _, method := range everyKindOfCall {
		f.expect(f.rawCall(method, "identity", append(head(0, 100), 1), false), "status 4:", "--body-timeout-secs=0.05")
	}
	for _, start := range [][]byte{nil, framed(0, nil)} {
		f.expect(f.rawCall(unary, "identity", start, false), "status 4:", "--body-timeout-secs=0.05")
	}
}

func TestReadTimeSparesAnIdleStreamAndASlowModel(t *testing.T) {
	const limit = 200 * time.Millisecond
	f := newFixture(t, map[string]string{"slow": `backend: "slow" ` + xToY, "one": adding(1, "")})
	options := with(&behaviour{name: "slow", execute: func(_ *scripted, r *backend.Request) {
		time.Sleep(2 * limit)
		r.Reply(scalar("y", 7))
	}})
	options.Limits.BodyTime = limit
	f.start(options)
	stream := f.openStream(t.Context(), message("one", scalar("x", 1)))
	f.expect(f.ask("slow", 0), "y[1]=[7]")
	f.must(stream.Send(message("one", scalar("x", 2))))
	for _, want := range []string{"y[1]=[2]", "y[1]=[3]"} {
		reply, err := stream.Recv()
		f.expect(summary(reply.GetInferResponse(), err), want)
	}
}

func TestMessagePastASizeIsRefusedByThatFlag(t *testing.T) {
	f := newFixture(t, nil).start(server.Options{Limits: server.Limits{RequestBytes: 1000, DecompressedBytes: 5000}})
	for _, method := range everyKindOfCall {
		f.expect(f.rawCall(method, "identity", head(0, 1001), false), "status 8:", "--max-request-bytes=1000")
		f.expect(f.rawCall(method, "gzip", framed(1, gzipped(make([]byte, 5001))), true), "status 8:", "--max-decompressed-bytes=5000")
	}
}

func TestMessageAtBothSizesPasses(t *testing.T) {
	request := message("one", scalar("x", 1))
	small, err := proto.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	request.Id = string(bytes.Repeat([]byte("a"), 5000))
	large, _ := proto.Marshal(request)
	small = append(small, slices.Repeat([]byte{15 << 3, 0}, 100)...) // An unknown field, so that gzipped(large) is no longer.
	limits := server.Limits{RequestBytes: int64(len(small)), DecompressedBytes: int64(len(large))}
	f := newFixture(t, map[string]string{"one": adding(1, "")}).start(server.Options{Limits: limits})
	f.expect(f.rawCall(unary, "identity", framed(0, small), true), "status 0:")
	f.expect(f.rawCall(unary, "gzip", framed(1, gzipped(large)), true), "status 0:")
}

func TestBrokenFramingIsNamed(t *testing.T) {
	f := newFixture(t, nil).start(server.Options{})
	for _, c := range []struct {
		encoding string
		body     []byte
		want     string
	}{
		{"identity", nil, "no request message"},
		{"identity", slices.Repeat(framed(0, nil), 2), "several request messages"},
		{"identity", head(0, 9), "ended within a message of 9 bytes"},
		{"identity", append(head(0, 9), 1), "ended within a message of 9 bytes"},
		{"identity", framed(1, nil), `compressed flag 1 and the grpc-encoding "identity"`},
		{"gzip", framed(2, gzipped(nil)), "compressed flag 2"},
		{"gzip", framed(1, []byte("this is not gzip")), "cannot decompress"},
		{"deflate", framed(1, []byte("this is not zlib")), "cannot decompress"},
		{"gzip", framed(1, gzipped(make([]byte, 9))[:15]), "cannot decompress"},
		{"identity", framed(0, []byte{0xff}), "message is not valid"},
	} {
		f.expect(f.rawCall(pb.GRPCInferenceService_ModelReady_FullMethodName, c.encoding, c.body, true), "status 13:", c.want)
	}
}
