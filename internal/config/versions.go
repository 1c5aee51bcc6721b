package config

import (
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
)

// WantedVersions returns, in ascending order, those of the versions on disk that
// a policy asks for. It fails if that is none. A nil policy asks for the latest.
func WantedVersions(policy *pb.ModelVersionPolicy, onDisk []int64) ([]int64, error) {
	if len(onDisk) == 0 {
		return nil, infer.Invalidf("the model has no versions; create a folder '1' in it for the model file")
	}
	wanted := slices.Sorted(slices.Values(onDisk))
	switch {
	case policy == nil:
		wanted = wanted[len(wanted)-1:]
	case policy.GetLatest() != nil:
		wanted = wanted[max(len(wanted)-int(policy.GetLatest().GetNumVersions()), 0):]
	case policy.GetSpecific() != nil:
		wanted = slices.DeleteFunc(wanted, func(v int64) bool { return !slices.Contains(policy.GetSpecific().GetVersions(), v) })
	}
	if len(wanted) == 0 {
		return nil, infer.Invalidf("version_policy %s selects none of the version folders %v; change the policy or add the folder", AppendJSON(nil, policy), onDisk)
	}
	return wanted, nil
}

func (d *Draft) resolveVersionPolicy() error {
	policy := d.cfg.GetVersionPolicy()
	switch {
	case policy == nil:
		d.cfg.VersionPolicy = &pb.ModelVersionPolicy{
			PolicyChoice: &pb.ModelVersionPolicy_Latest_{Latest: &pb.ModelVersionPolicy_Latest{NumVersions: 1}},
		}
	case policy.GetLatest() != nil && policy.GetLatest().GetNumVersions() == 0:
		return d.fixf("version_policy.latest", "latest { num_versions: 1 }", "version_policy asks for no version")
	case policy.GetSpecific() != nil && len(policy.GetSpecific().GetVersions()) == 0:
		return d.fixf("version_policy.specific", "specific { versions: [ 1 ] }", "version_policy asks for no version")
	}
	return nil
}
