package config

import (
	"slices"

	"github.com/nerite-server/nerite/proto/inference"
)

// FillDefaults writes out what Triton assumes where a config is silent, instances aside.
func FillDefaults(config *inference.ModelConfig) {
	if config.GetVersionPolicy().GetPolicyChoice() == nil {
		config.VersionPolicy = &inference.ModelVersionPolicy{PolicyChoice: &inference.ModelVersionPolicy_Latest_{
			Latest: &inference.ModelVersionPolicy_Latest{NumVersions: 1},
		}}
	}
	fillBatching(config)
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
