package lifecycle

import (
	"slices"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/sched/limiter"
)

// limit enters a version in the rate limiter, if there is one and its groups ask for it.
func (m *Manager) limit(v *Version) (err error) {
	limited := func(group *pb.ModelInstanceGroup) bool { return group.GetRateLimiter() != nil }
	if m.opts.Limiter == nil || !slices.ContainsFunc(v.Config.GetInstanceGroup(), limited) {
		return nil
	}
	description := v.weights.Describe()
	var instances []limiter.Instance
	for _, spec := range backend.InstanceSpecs(v.Config, description) {
		if !spec.Group.GetPassive() {
			instances = append(instances, limiter.Instance{Limits: spec.Group.GetRateLimiter(), Devices: devicesOf(spec, description)})
		}
	}
	v.limits, err = m.opts.Limiter.Add(v.Name, instances)
	return err
}

func devicesOf(spec backend.InstanceSpec, description config.Description) (devices []int) {
	if spec.Device != nil && !description.SpansGPUs {
		return []int{spec.Device.Ordinal}
	}
	for _, ordinal := range spec.Group.GetGpus() {
		devices = append(devices, int(ordinal))
	}
	return devices
}

func (v *Version) limiter() sched.Limiter {
	if v.limits == nil {
		return nil
	}
	return v.limits
}

// CountCall notes that a nested request has come (1) or ended (-1). The rate limiter
// does not let a model's call wait for that model's resources.
func (v *Version) CountCall(change int) {
	if v.limits != nil {
		v.limits.CountCalls(change)
	}
}

// lend frees the resources of r's caller for the models that are called.
func lend(r *infer.Request) (takeBack func()) {
	if r.Origin == nil || r.Origin.Lender == nil {
		return func() {}
	}
	return r.Origin.Lender.Lend()
}

// submitOnLoan lends until r's final response. The loan begins before any wake, whose
// warm-up may call models too.
func submitOnLoan(host infer.Invoker, r *infer.Request) error {
	if r.Origin == nil || r.Origin.Lender == nil {
		return host.Submit(r)
	}
	takeBack, next := lend(r), r.Sink
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		if response.Final {
			takeBack()
		}
		next.Send(response)
	})
	err := host.Submit(r)
	if err != nil {
		takeBack()
		r.Sink = next
	}
	return err
}
