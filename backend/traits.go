package backend

import "github.com/nerite-server/nerite/proto/inference"

// Traits are the facts about a model that decide how its requests are handled. They are read
// from the completed config once, when the model loads.
type Traits struct {
	// Batched is true if every input and output begins with a batch dimension.
	Batched bool
	// Decoupled is true if a request may get any number of responses.
	Decoupled bool
	// Stateful is true if every request belongs to a sequence.
	Stateful bool
	// Ensemble is true if the model only passes requests on to other models, and so has no queue.
	Ensemble bool
}

// TraitsOf reads the traits from a config.
func TraitsOf(config *inference.ModelConfig) Traits {
	return Traits{
		Batched:   config.GetMaxBatchSize() > 0,
		Decoupled: config.GetModelTransactionPolicy().GetDecoupled(),
		Stateful:  config.GetSequenceBatching() != nil,
		Ensemble:  config.GetEnsembleScheduling() != nil,
	}
}
