// Package backend is the contract between the server and the models that it runs. It knows
// nothing of protocols, queues or repositories.
//
// A Backend opens a Model, the Model initializes Instances, and an Instance executes batches of
// Requests. Each request is answered through its Sender, by a stream of Responses whose last one
// is final.
//
// One rule covers tensor memory: calls borrow. A tensor that is passed to a function is valid
// until that function returns, and a request's inputs until the request ends. Whoever needs it
// for longer calls Retain, and Release when done.
package backend

import (
	"context"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/proto/inference"
)

// A Backend runs one kind of model. Its methods may be called concurrently.
type Backend interface {
	Info() Info
	// Open prepares one version of a model. It may complete and check spec.Config, which the
	// server then validates and fills with defaults, in place, before it initializes any instance.
	Open(ctx context.Context, spec Spec) (Model, error)
}

// Info says which models belong to a backend.
type Info struct {
	// Name is what a config gives as its backend.
	Name string
	// Platform is an older spelling of the same choice, or empty.
	Platform string
	// ModelFile is the default of default_model_filename. A model whose config names no backend
	// is recognised by this file. If it is empty, models need no version folder.
	ModelFile string
}

// Spec describes one version of a model.
type Spec struct {
	// Config is this version's own copy. Only Open may change it.
	Config  *inference.ModelConfig
	Version int64
	// Dir is the model's folder, and VersionDir the one that holds this version's files. Both
	// are absolute, and must not be written to.
	Dir, VersionDir string
	// Complete is false when the config has to be taken as it is written.
	Complete bool
	// Unbatched is true when the config was written with a max_batch_size of 0, which is then to be kept.
	Unbatched bool
	// Log names the model and version in every entry.
	Log  *zap.Logger
	Host Host
}

// A Model is one opened version. It holds what its instances share.
type Model interface {
	// Initialize starts one instance. It is called concurrently for all of them. The context
	// bounds the call, not the life of the instance.
	Initialize(ctx context.Context, spec InstanceSpec) (Instance, error)
	// Close is called once, after every instance was finalized, also when the load failed.
	Close() error
}

// InstanceSpec describes one instance of a model.
type InstanceSpec struct {
	Name string
	// Kind is KIND_CPU, KIND_GPU or KIND_MODEL. Device is the GPU's number, or else zero.
	Kind   inference.ModelInstanceGroup_Kind
	Device int
	// Host is for the calls that this instance makes.
	Host Host
	// SetHealth takes the instance out of service for the given reason, or with nil puts it
	// back. Going out of service fails the sequences that live on the instance and, if no other
	// instance is left, the model's waiting requests.
	SetHealth func(error)
}

// An Instance runs one batch at a time.
type Instance interface {
	// Execute must end every request with a final response, now or later. The next batch may
	// come as soon as it returns, and the slice is reused then. A panic fails this batch.
	Execute(batch []*Request)
	// Finalize is called once, when no request is left or the time to drain has run out. Execute
	// may then still be running. Finalize should not outlast the context.
	Finalize(ctx context.Context) error
}

// Dependent is implemented by a Backend whose models need others to be loaded first.
type Dependent interface {
	Dependencies(config *inference.ModelConfig) []string
}

// Accelerated is implemented by a Model that can run on GPUs.
type Accelerated interface {
	// GPUs returns the number of usable GPUs, or why there is none. It is not called when the
	// server is confined to the CPU.
	GPUs() (int, error)
}

// Parallel is implemented by a Model that wants more than one CPU instance where its config
// gives no count.
type Parallel interface {
	DefaultInstances() int
}

// Prober is implemented by an Instance that has its own say in readiness checks.
type Prober interface {
	// Ready may be called at any time, also during Execute.
	Ready(ctx context.Context) error
}

// Unchecked is implemented by a Model whose config's tensors may be a mere description. If so, or
// if it declares none, its requests and responses are passed on as they are.
type Unchecked interface {
	Unchecked() bool
}
