package ort

// The binding's own Run copies every output, fails on FP16 and scalars, and fixes the names of
// inputs and outputs per session. So this file, and no other, reaches below its Go API: it calls
// the binding's C wrappers, and reads its session handle. TestBindingIsUnchanged guards both.

/*
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSession OrtSession;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtValue OrtValue;
typedef enum ONNXTensorElementDataType { ELEMENT_STRING = 8 } ONNXTensorElementDataType;

extern const char *GetErrorMessage(OrtStatus *status);
extern void ReleaseOrtStatus(OrtStatus *status);
extern OrtStatus *CreateRunOptions(OrtRunOptions **o);
extern void ReleaseRunOptions(OrtRunOptions *o);
extern OrtStatus *AddRunConfigEntry(OrtRunOptions *o, char *key, char *value);
extern OrtStatus *RunOptionsSetTerminate(OrtRunOptions *o);
extern OrtStatus *RunOptionsUnsetTerminate(OrtRunOptions *o);
extern OrtStatus *CreateOrtTensorWithShape(void *data, size_t data_size, int64_t *shape, int64_t shape_size, OrtMemoryInfo *mem_info, ONNXTensorElementDataType dtype, OrtValue **out);
extern OrtStatus *CreateTensorAsOrtValue(int64_t *shape, int64_t shape_size, ONNXTensorElementDataType dtype, OrtValue **out);
extern OrtStatus *RunOrtSessionWithOptions(OrtSession *session, OrtValue **inputs, char **input_names, int input_count, OrtValue **outputs, char **output_names, int output_count, OrtRunOptions *run_options);
extern OrtStatus *GetTensorTypeAndShape(const OrtValue *value, OrtTensorTypeAndShapeInfo **out);
extern OrtStatus *GetTensorElementType(const OrtTensorTypeAndShapeInfo *info, enum ONNXTensorElementDataType *out);
extern OrtStatus *GetDimensionsCount(const OrtTensorTypeAndShapeInfo *info, size_t *out);
extern OrtStatus *GetDimensions(const OrtTensorTypeAndShapeInfo *info, int64_t *dim_values, size_t dim_values_length);
extern void ReleaseTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo *input);
extern OrtStatus *GetTensorMutableData(OrtValue *value, void **out);
extern OrtStatus *GetStringTensorDataLength(OrtValue *v, size_t *length);
extern OrtStatus *GetStringTensorContent(OrtValue *v, void *data_buffer, size_t data_size, size_t *offsets_buffer, size_t offsets_length);
extern void ReleaseOrtValue(OrtValue *value);

void *nerite_api(int place);

enum { API_GetResizedStringTensorElementBuffer = 252 };
enum { MAX_RANK = 32 };

typedef struct {
	char *name;
	OrtValue *value; // Of an output.
	void *data;      // Strings go in with four bytes of length before each, and come out through value.
	size_t size;     // In bytes, but the number of strings for an input that has them.
	ONNXTensorElementDataType element;
	size_t rank;
	int64_t dims[MAX_RANK];
} tensor;

static OrtStatus *wrap(tensor *t, OrtMemoryInfo *memory, OrtValue **value) {
	static int64_t nothing;
	if (t->element != ELEMENT_STRING)
		return CreateOrtTensorWithShape(t->data ? t->data : &nothing, t->size, t->dims, t->rank, memory, t->element, value);
	OrtStatus *status = CreateTensorAsOrtValue(t->dims, t->rank, t->element, value);
	// The runtime's other ways to fill in a string would cut it at a NUL.
	OrtStatus *(*resize)(OrtValue *, size_t, size_t, char **) = nerite_api(API_GetResizedStringTensorElementBuffer);
	char *next = t->data, *string;
	for (size_t i = 0; i < t->size && !status; i++) {
		uint32_t length;
		memcpy(&length, next, sizeof length);
		if (!(status = resize(*value, i, length, &string))) memcpy(string, next + sizeof length, length);
		next += sizeof length + length;
	}
	return status;
}

static OrtStatus *describe(tensor *t) {
	OrtTensorTypeAndShapeInfo *info;
	OrtStatus *status = GetTensorTypeAndShape(t->value, &info);
	if (status) return status;
	status = GetTensorElementType(info, &t->element);
	if (!status) status = GetDimensionsCount(info, &t->rank);
	if (!status && t->rank <= MAX_RANK) status = GetDimensions(info, t->dims, t->rank);
	ReleaseTensorTypeAndShapeInfo(info);
	if (status) return status;
	return t->element == ELEMENT_STRING ? GetStringTensorDataLength(t->value, &t->size) : GetTensorMutableData(t->value, &t->data);
}

typedef struct {
	OrtSession *session;
	OrtRunOptions *options;
	OrtMemoryInfo *memory;
	tensor *tensors; // The inputs, and then the outputs, whose values the caller owns on success.
	int inputs, count;
	OrtStatus *status;
} job;

static void run(job *j) {
	tensor *tensors = j->tensors;
	int inputs = j->inputs, count = j->count;
	OrtValue *values[count];
	char *names[count];
	OrtStatus *status = NULL;
	for (int i = 0; i < count; i++) {
		names[i] = tensors[i].name;
		values[i] = NULL;
		if (i < inputs && !status) status = wrap(&tensors[i], j->memory, &values[i]);
	}
	if (!status) status = RunOrtSessionWithOptions(j->session, values, names, inputs, values + inputs, names + inputs, count - inputs, j->options);
	for (int i = inputs; i < count && !status; i++) {
		tensors[i].value = values[i];
		status = describe(&tensors[i]);
	}
	for (int i = 0; i < (status ? count : inputs); i++)
		if (values[i]) ReleaseOrtValue(values[i]);
	j->status = status;
}
*/
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	binding "github.com/yalue/onnxruntime_go"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

func handleOf(session *binding.DynamicAdvancedSession) unsafe.Pointer {
	return reflect.ValueOf(session).Elem().FieldByName("s").Elem().FieldByName("ortSession").UnsafePointer()
}

func statusError(status *C.OrtStatus) error {
	if status == nil {
		return nil
	}
	defer C.ReleaseOrtStatus(status)
	return errors.New(strings.TrimSpace(C.GoString(C.GetErrorMessage(status))))
}

// A Runner makes one run at a time, in one call to C.
type Runner struct {
	options *C.OrtRunOptions
	memory  *C.OrtMemoryInfo
	names   map[string]*C.char
	// The rest is kept between runs to save allocations.
	job     *C.job
	tensors []C.tensor
	copies  []*backend.Buffer
	pinner  runtime.Pinner
}

// NewRunner returns a Runner with ONNX Runtime's run configuration entries.
func NewRunner(entries map[string]string) (*Runner, error) {
	memory, err := binding.GetMemoryInfo()
	if err != nil {
		return nil, err
	}
	var options *C.OrtRunOptions
	if err := statusError(C.CreateRunOptions(&options)); err != nil {
		return nil, err
	}
	r := &Runner{options: options, memory: (*C.OrtMemoryInfo)(unsafe.Pointer(memory)), names: map[string]*C.char{}, job: new(C.job)}
	for key, value := range entries {
		if err := statusError(C.AddRunConfigEntry(options, r.intern(key), r.intern(value))); err != nil {
			r.Close()
			return nil, err
		}
	}
	return r, nil
}

// Close frees the Runner, which must not be in use.
func (r *Runner) Close() {
	C.ReleaseRunOptions(r.options)
	for _, name := range r.names {
		C.free(unsafe.Pointer(name))
	}
}

// Interrupt fails the current run at its next operator, and every run until Resume. It may be
// called from any goroutine.
func (r *Runner) Interrupt() { _ = statusError(C.RunOptionsSetTerminate(r.options)) }

// Resume undoes Interrupt.
func (r *Runner) Resume() { _ = statusError(C.RunOptionsUnsetTerminate(r.options)) }

func (r *Runner) intern(name string) *C.char {
	text := r.names[name]
	if text == nil {
		text = C.CString(name)
		r.names[strings.Clone(name)] = text
	}
	return text
}

// Run computes outputs, of which it is given the names and fills in the rest. On success the
// caller must release them.
func (r *Runner) Run(s *Session, inputs, outputs []backend.Tensor) error {
	if len(outputs) == 0 {
		return nil
	}
	if !s.change(1, false) {
		return ErrClosed
	}
	defer s.change(-1, false)
	defer r.reset()
	count := len(inputs) + len(outputs)
	r.tensors = slices.Grow(r.tensors[:0], count)[:count]
	for i := range inputs {
		if err := r.pass(&inputs[i], &r.tensors[i]); err != nil {
			return err
		}
	}
	fed, results := r.tensors[:len(inputs)], r.tensors[len(inputs):]
	for i := range outputs {
		results[i].name = r.intern(outputs[i].Name)
	}
	r.pinner.Pin(r.job)
	r.pinner.Pin(&r.tensors[0])
	*r.job = C.job{
		session: (*C.OrtSession)(s.handle), options: r.options, memory: r.memory,
		tensors: &r.tensors[0], inputs: C.int(len(inputs)), count: C.int(count),
	}
	C.run(r.job)
	if err := statusError(r.job.status); err != nil {
		if text := err.Error(); strings.HasPrefix(text, "Got invalid dimensions for input") || strings.HasPrefix(text, "Invalid rank for input") {
			return backend.Errorf(backend.InvalidArgument, "onnx runtime error: %w", err) // The config is vaguer than the file.
		}
		return fmt.Errorf("onnx runtime error: %w", err)
	}
	var err error
	for i := range outputs {
		err = errors.Join(err, take(&results[i], &outputs[i], fed))
	}
	if err != nil {
		backend.Release(outputs)
	}
	return err
}

func (r *Runner) reset() {
	for i := range r.tensors {
		r.tensors[i].data, r.tensors[i].value = nil, nil
	}
	r.pinner.Unpin()
	for _, buffer := range r.copies {
		buffer.Release()
	}
	clear(r.copies)
	r.copies = r.copies[:0]
}

// scratch returns aligned memory that lasts for this run.
func (r *Runner) scratch(size int) []byte {
	buffer := backend.NewBuffer(size)
	r.copies = append(r.copies, buffer)
	return buffer.Bytes()
}

// pass describes an input to C, which trusts what it is told.
func (r *Runner) pass(t *backend.Tensor, to *C.tensor) error {
	if err := t.Check(); err != nil {
		return fmt.Errorf("input '%s': %w", t.Name, err)
	}
	if len(t.Shape) > C.MAX_RANK {
		return backend.Errorf(backend.InvalidArgument, "input '%s' has %d dimensions; the most is %d", t.Name, len(t.Shape), C.MAX_RANK)
	}
	data, size := t.Data, len(t.Data)
	if t.Type == backend.Bytes {
		count, _ := backend.Elements(t.Shape) // Check has counted them.
		size = int(count)
	} else if uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(t.Type.Size()) != 0 {
		data = append(r.scratch(size)[:0], data...)
	}
	to.name, to.size, to.rank = r.intern(t.Name), C.size_t(size), C.size_t(len(t.Shape))
	to.element = C.ONNXTensorElementDataType(signature.ElementType(t.Type))
	for i, dim := range t.Shape {
		to.dims[i] = C.int64_t(dim)
	}
	if len(data) > 0 {
		r.pinner.Pin(&data[0])
		to.data = unsafe.Pointer(&data[0])
	}
	return nil
}

// take makes a tensor of an output, and takes over its value even when it fails.
func take(from *C.tensor, t *backend.Tensor, inputs []C.tensor) (err error) {
	value := from.value
	t.Type, t.Data, t.Buffer = signature.DataType(uint64(from.element)), nil, nil
	if t.Type == 0 || from.rank > C.MAX_RANK {
		C.ReleaseOrtValue(value)
		return fmt.Errorf("output '%s' has ONNX element type %d and %d dimensions, which cannot be served", t.Name, from.element, from.rank)
	}
	t.Shape = make([]int64, from.rank)
	for i := range t.Shape {
		t.Shape[i] = int64(from.dims[i])
	}
	count, _ := backend.Elements(t.Shape) // ONNX Runtime has allocated them.
	data := unsafe.Slice((*byte)(from.data), int(count)*t.Type.Size())
	switch {
	case count == 0:
	case t.Type == backend.Bytes:
		t.Data, err = takeStrings(value, int(count), int(from.size))
	case isInput(from.data, inputs):
		// A graph can name an input as its output, whose bytes last only for this run.
		t.Buffer = backend.NewBuffer(len(data))
		t.Data = append(t.Buffer.Bytes()[:0], data...)
	default:
		t.Data, t.Buffer = data, backend.WrapBuffer(data, func() { C.ReleaseOrtValue(value) })
		return nil
	}
	C.ReleaseOrtValue(value)
	return err
}

func isInput(data unsafe.Pointer, inputs []C.tensor) bool {
	for i := range inputs {
		if uintptr(data)-uintptr(inputs[i].data) < uintptr(inputs[i].size) {
			return true
		}
	}
	return false
}

func takeStrings(value *C.OrtValue, count, size int) ([]byte, error) {
	content, offsets := make([]byte, size+1), make([]C.size_t, count+1)
	if err := statusError(C.GetStringTensorContent(value, unsafe.Pointer(&content[0]), C.size_t(size), &offsets[0], C.size_t(count))); err != nil {
		return nil, err
	}
	offsets[count] = C.size_t(size)
	data := make([]byte, 0, size+4*count)
	for i := range count {
		item := content[offsets[i]:offsets[i+1]]
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(item))), item...)
	}
	return data, nil
}
