package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/proto/inference"
)

// Hardware is what a model's instances can be placed on.
type Hardware struct {
	// GPUs counts the usable GPUs, or says why there is none. It is called only if that matters.
	// A cause that is gpu.ErrUnusable is worth a warning even where the config asks for no GPU.
	GPUs func() (int, error)
	// RequireGPU makes it an error, and not a warning, to run a GPU config on the CPU.
	RequireGPU bool
	// RequireForAuto extends that to groups that leave their kind open.
	RequireForAuto bool
	// CPUInstances is the count of a CPU group that gives none.
	CPUInstances int
}

// Place settles the name, kind, count and GPUs of each instance group, and returns the instances.
func (f *File) Place(config *inference.ModelConfig, hardware Hardware) ([]backend.InstanceSpec, []diagnostic.Problem) {
	if config.GetEnsembleScheduling() != nil {
		return []backend.InstanceSpec{{Name: config.GetName(), Kind: inference.ModelInstanceGroup_KIND_MODEL}}, nil
	}
	if len(config.InstanceGroup) == 0 {
		config.InstanceGroup = []*inference.ModelInstanceGroup{{Name: config.GetName()}}
	}
	var specs []backend.InstanceSpec
	var problems []diagnostic.Problem
	for i, group := range config.InstanceGroup {
		group.Name = cmp.Or(group.Name, fmt.Sprintf("%s_%d", config.GetName(), i))
		problems = append(problems, f.chooseKind(fmt.Sprintf("instance_group[%d]", i), group, hardware)...)
		devices := group.Gpus
		if group.Kind != inference.ModelInstanceGroup_KIND_GPU {
			devices = []int32{0}
		}
		if group.Kind == inference.ModelInstanceGroup_KIND_CPU && config.GetSequenceBatching() == nil {
			group.Count = cmp.Or(group.Count, int32(hardware.CPUInstances))
		}
		group.Count = max(group.Count, 1)
		for n := range group.Count {
			for _, device := range devices {
				specs = append(specs, backend.InstanceSpec{Name: fmt.Sprintf("%s_%d", group.Name, n), Kind: group.Kind, Device: int(device)})
			}
		}
	}
	return specs, problems
}

func (f *File) chooseKind(field string, group *inference.ModelInstanceGroup, hardware Hardware) []diagnostic.Problem {
	asked := group.Kind == inference.ModelInstanceGroup_KIND_GPU
	if !asked && group.Kind != inference.ModelInstanceGroup_KIND_AUTO {
		return nil
	}
	count, cause := hardware.GPUs()
	if cause == nil && count == 0 {
		cause = errors.New("no GPU was found")
	}
	if cause == nil {
		return f.chooseGPUs(field, group, count)
	}
	group.Kind, group.Gpus = inference.ModelInstanceGroup_KIND_CPU, nil
	switch {
	case hardware.RequireGPU && (asked || hardware.RequireForAuto):
		return []diagnostic.Problem{f.Problem(diagnostic.Unsupported, field+".kind", "--device=cuda needs a GPU, but %v "+
			"(--device=auto or kind: KIND_CPU runs on the CPU)", cause)}
	case asked:
		return []diagnostic.Problem{f.Problem(diagnostic.Warning, field+".kind", "KIND_GPU runs on the CPU, because %v", cause)}
	case errors.Is(cause, gpu.ErrUnusable):
		return []diagnostic.Problem{f.Problem(diagnostic.Warning, field+".kind", "runs on the CPU although the machine has a GPU, because %v", cause)}
	}
	return nil
}

// chooseGPUs gives a group every GPU unless it names some, which must then exist.
func (f *File) chooseGPUs(field string, group *inference.ModelInstanceGroup, count int) []diagnostic.Problem {
	all := make([]int32, count)
	for i := range all {
		all[i] = int32(i)
	}
	group.Kind = inference.ModelInstanceGroup_KIND_GPU
	if len(group.Gpus) == 0 {
		group.Gpus = all
	}
	for _, number := range group.Gpus {
		if !slices.Contains(all, number) {
			return []diagnostic.Problem{f.Problem(diagnostic.Invalid, field+".gpus", "there is no GPU %d; the server sees %s; "+
				"name only those, or leave gpus out to use them all", number, gpu.Describe(count))}
		}
	}
	return nil
}
