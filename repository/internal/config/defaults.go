package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/batcher"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/proto/inference"
)

// FillDefaults writes out what Triton assumes where a config is silent, instances aside.
func FillDefaults(config *inference.ModelConfig) {
	if config.GetVersionPolicy().GetPolicyChoice() == nil {
		config.VersionPolicy = &inference.ModelVersionPolicy{PolicyChoice: &inference.ModelVersionPolicy_Latest_{
			Latest: &inference.ModelVersionPolicy_Latest{NumVersions: 1},
		}}
	}
	batcher.FillDefaults(config)
}

// Versions returns those of the available versions, in rising order, that the policy serves.
func Versions(policy *inference.ModelVersionPolicy, available []int64) []int64 {
	available = slices.Sorted(slices.Values(available))
	switch choice := policy.GetPolicyChoice().(type) {
	case *inference.ModelVersionPolicy_All_:
		return available
	case *inference.ModelVersionPolicy_Specific_:
		return slices.DeleteFunc(available, func(v int64) bool { return !slices.Contains(choice.Specific.GetVersions(), v) })
	case *inference.ModelVersionPolicy_Latest_:
		return available[max(0, len(available)-int(choice.Latest.GetNumVersions())):]
	}
	return available[max(0, len(available)-1):]
}

// Hardware is what a model's instances can be placed on.
type Hardware struct {
	// GPUs counts the usable GPUs, or says why there is none. It is called only if that matters.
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
		cause = fmt.Errorf("no GPU was found")
	}
	if cause == nil && len(group.Gpus) > 0 && int(slices.Max(group.Gpus)) >= count {
		cause = fmt.Errorf("gpus is %v, but the GPUs here are numbered 0 to %d", group.Gpus, count-1)
	}
	if cause == nil {
		group.Kind = inference.ModelInstanceGroup_KIND_GPU
		if len(group.Gpus) == 0 {
			for id := range int32(count) {
				group.Gpus = append(group.Gpus, id)
			}
		}
		return nil
	}
	group.Kind, group.Gpus = inference.ModelInstanceGroup_KIND_CPU, nil
	switch {
	case hardware.RequireGPU && (asked || hardware.RequireForAuto):
		return []diagnostic.Problem{f.Problem(diagnostic.Unsupported, field+".kind", "--device=cuda needs a GPU, but %v; "+
			"use --device=auto or kind: KIND_CPU to run on the CPU", cause)}
	case asked:
		return []diagnostic.Problem{f.Problem(diagnostic.Warning, field+".kind", "KIND_GPU runs on the CPU, because %v", cause)}
	}
	return nil
}
