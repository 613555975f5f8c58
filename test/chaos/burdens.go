package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// grown is how many copies of its input the model "grow" returns: a megabyte for one number.
const grown = 1 << 18

func squeezeModels(string) repository {
	return repository{
		"negate":  negation(),
		"slow":    onnxModel("Neg", int32Type, tensors+"dynamic_batching { max_queue_delay_microseconds: 300000 preferred_batch_size: 16 }\n"),
		"grow":    onnxModel("Tile", int32Type, tensors, 1, grown),
		"strings": onnxModel("Identity", stringType, strings.ReplaceAll(tensors, "INT32", "STRING")),
		"chain":   chain("grow", "slow"),
	}
}

// A burden is one way to make a server hold much. Its messages are made once, and shared by its callers.
type burden struct {
	name    string
	callers int
	// fits is true if some of the callers have to get an answer.
	fits bool
	send func(ctx context.Context, q *squeeze, caller int) error
}

// A question is a request that is ready to send.
type question func(context.Context, *squeeze) error

func inTurn(questions ...question) func(context.Context, *squeeze, int) error {
	return func(ctx context.Context, q *squeeze, caller int) error {
		return questions[caller%len(questions)](ctx, q)
	}
}

func burdens() []burden {
	const large = 2_000_000 // Numbers in 8 MB.
	sevens := func(count int) []int32 { return slices.Repeat([]int32{7}, count) }
	negated := func(count int) []byte { return backend.NewTensor("", nil, slices.Repeat([]int32{-7}, count)).Data }
	withID, withParameters := message("slow", sevens(1)), message("slow", sevens(1))
	withID.Id, withParameters.Parameters = strings.Repeat("i", 4<<20), map[string]*pb.InferParameter{}
	var parameters strings.Builder
	for i := range 50_000 {
		withParameters.Parameters[strconv.Itoa(i)] = flagParameter(true)
		fmt.Fprintf(&parameters, `"%d":true,`, i)
	}
	const one = `"inputs":[{"name":"x","datatype":"INT32","shape":[1,1],"data":[7]}]}`
	gzipped, eightMB := bomb(func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }), negated(large)
	return []burden{
		{"gzipped gRPC calls of 400 MB", 8, false, inTurn(call("ModelReady", gzipped, nil, true), call("ModelInfer", gzipped, nil, true))},
		{"deflated HTTP bodies of 400 MB", 4, false,
			inTurn(posting("negate", bomb(func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }), nil, "Content-Encoding", "deflate"))},
		{"64 callers with 8 MB each", 64, true, inTurn(infer(message("negate", sevens(large)), eightMB), postBinary("negate", sevens(large), eightMB),
			posting("negate", fmt.Appendf(nil, `{"inputs":[{"name":"x","datatype":"INT32","shape":[1,%d],"data":[%s-70]}]}`, large, strings.Repeat("-70,", large-1)),
				[]byte(",70,70]}]}")))},
		{"BYTES tensors of empty strings", 16, true, inTurn(slices.Concat(emptyStrings(2_000_000), emptyStrings(100_000))...)},
		{"large ids and many parameters", 32, true, inTurn(infer(withID, negated(1)), infer(withParameters, negated(1)),
			posting("slow", []byte(`{"id":"`+withID.Id+`",`+one), []byte("[-7]}]}")),
			posting("slow", []byte(`{"parameters":{`+parameters.String()+`"last":true},`+one), []byte("[-7]}]}")))},
		{"requests that grow inside an ensemble", 256, true, inTurn(infer(message("chain", sevens(1)), negated(grown)))},
		{"answers that are not read", 12, false, inTurn(unreadStream, unreadStream, unreadAnswer)},
	}
}

// bomb returns, compressed, a message whose first field has 400 MB.
func bomb(compressor func(io.Writer) io.WriteCloser) []byte {
	var packed bytes.Buffer
	w, zeros := compressor(&packed), make([]byte, 1e6)
	_, _ = w.Write(append([]byte{0x0a}, integer(0, 400e6)[1:]...)) // A buffer takes everything.
	for range 400 {
		_, _ = w.Write(zeros)
	}
	w.Close()
	return packed.Bytes()
}

// emptyStrings asks for their echo as typed contents, as raw contents and as JSON.
func emptyStrings(count int) []question {
	input := func(contents *pb.InferTensorContents) []*pb.ModelInferRequest_InferInputTensor {
		return []*pb.ModelInferRequest_InferInputTensor{{Name: "x", Datatype: "BYTES", Shape: []int64{1, int64(count)}, Contents: contents}}
	}
	raw := make([]byte, 4*count)
	return []question{
		infer(&pb.ModelInferRequest{ModelName: "strings", Inputs: input(&pb.InferTensorContents{BytesContents: make([][]byte, count)})}, raw),
		infer(&pb.ModelInferRequest{ModelName: "strings", Inputs: input(nil), RawInputContents: [][]byte{raw}}, raw),
		posting("strings", fmt.Appendf(nil, `{"inputs":[{"name":"x","datatype":"BYTES","shape":[1,%d],"data":[%s""]}]}`, count, strings.Repeat(`"",`, count-1)),
			[]byte(`"",""]}]}`)),
	}
}

// asIs is a gRPC codec and compressor for messages that are encoded, and perhaps gzipped, already.
type asIs struct{}

func (asIs) Name() string { return "gzip" }
func (asIs) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.([]byte))}, nil
}
func (asIs) Compress(w io.Writer) (io.WriteCloser, error) { return nopCloser{w}, nil }
func (asIs) Decompress(r io.Reader) (io.Reader, error)    { return gzip.NewReader(r) }
func (asIs) Unmarshal(data mem.BufferSlice, into any) error {
	return encoding.GetCodecV2("proto").Unmarshal(data, into)
}

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

// gRPC takes compressors only through a global table, and only before it is used.
func init() { encoding.RegisterCompressor(asIs{}) }

var errWrongAnswer = errors.New("the answer is wrong")

func infer(request *pb.ModelInferRequest, want []byte) question {
	wire, _ := proto.Marshal(request) // Its text is valid.
	return call("ModelInfer", wire, want, false)
}

func call(method string, wire, want []byte, gzipped bool) question {
	options := []grpc.CallOption{grpc.ForceCodecV2(asIs{}), grpc.CallContentSubtype("proto"), grpc.MaxCallRecvMsgSize(1 << 30)}
	if gzipped {
		options = append(options, grpc.UseCompressor("gzip"))
	}
	return func(ctx context.Context, q *squeeze) error {
		var reply pb.ModelInferResponse
		err := q.laden.Invoke(ctx, "/inference.GRPCInferenceService/"+method, wire, &reply, options...)
		if err == nil && (len(reply.RawOutputContents) != 1 || !bytes.Equal(reply.RawOutputContents[0], want)) {
			return errWrongAnswer
		}
		return err
	}
}

func postBinary(model string, x []int32, want []byte) question {
	head := fmt.Appendf(nil, `{"parameters":{"binary_data_output":true},"inputs":[{"name":"x","datatype":"INT32","shape":[1,%d],`+
		`"parameters":{"binary_data_size":%d}}]}`, len(x), 4*len(x))
	return posting(model, slices.Concat(head, backend.NewTensor("", nil, x).Data), want, "Inference-Header-Content-Length", strconv.Itoa(len(head)))
}

func (q *squeeze) open(ctx context.Context, model string, body []byte, header ...string) (*http.Response, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+q.http+"/v2/models/"+model+"/infer", bytes.NewReader(body)) // The address is ours.
	if request.Header.Set("Accept-Encoding", "identity"); header != nil {
		request.Header.Set(header[0], header[1])
	}
	return q.client.Do(request)
}

// posting expects an answer with the ending.
func posting(model string, body, ending []byte, header ...string) question {
	return func(ctx context.Context, q *squeeze) error {
		reply, err := q.open(ctx, model, body, header...)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		answer, err := io.ReadAll(reply.Body)
		if reply.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", reply.Status, answer)
		} else if err == nil && !bytes.HasSuffix(answer, ending) {
			return errWrongAnswer
		}
		return err
	}
}

// pause is how long a caller leaves its answers unread.
const pause = 4 * time.Second

// unreadAnswer asks for 16 MB as JSON, which is more than the sockets hold.
func unreadAnswer(ctx context.Context, q *squeeze) error {
	reply, err := q.open(ctx, "grow", []byte(`{"inputs":[{"name":"x","datatype":"INT32","shape":[1,8],"data":[`+strings.Repeat("1234567,", 7)+`1234567]}]}`))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		answer, _ := io.ReadAll(reply.Body) // What has come says enough.
		return fmt.Errorf("%s: %s", reply.Status, answer)
	}
	time.Sleep(pause)
	if _, err = io.Copy(io.Discard, reply.Body); err != nil && ctx.Err() == nil {
		return errCut
	}
	return err
}

// unreadStream asks for 100 answers of a megabyte, and reads them only after a pause.
func unreadStream(ctx context.Context, q *squeeze) error {
	connection, err := dial(q.grpc)
	if err != nil {
		return err
	}
	defer connection.Close()
	stream, err := pb.NewGRPCInferenceServiceClient(connection).ModelStreamInfer(ctx)
	if err != nil {
		return err
	}
	const count = 100
	for range count {
		_ = stream.Send(message("grow", []int32{7})) // Recv gives the reason.
	}
	time.Sleep(pause)
	var refusal error
	for range count {
		reply, err := stream.Recv()
		switch {
		case status.Code(err) == codes.Unavailable && !strings.Contains(err.Error(), squeezeFlag):
			return errCut
		case err != nil:
			return err
		case reply.ErrorMessage != "":
			refusal = cmp.Or(refusal, errors.New(reply.ErrorMessage))
		case len(reply.InferResponse.RawOutputContents[0]) != 4*grown:
			return errWrongAnswer
		}
	}
	return refusal
}
