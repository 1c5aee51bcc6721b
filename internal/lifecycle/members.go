package lifecycle

import "slices"

// This file walks from ensembles to their members, under the manager's lock. An ensemble
// that is on offer but has never loaded may be part of a circle.

// stepModels returns the known models that an ensemble's steps name.
func (m *Manager) stepModels(e *model) (known []*model) {
	for _, step := range e.plan.steps() {
		if member, err := m.modelNamed(e.id.namespace, step.GetModelName()); err == nil {
			known = append(known, member)
		}
	}
	return known
}

// members is stepModels without those that lead back to e, so that a recursion over it ends.
func (m *Manager) members(e *model) []*model {
	return slices.DeleteFunc(m.stepModels(e), func(member *model) bool { return m.contains(member, e) })
}

// contains reports whether inner is outer, which may be nil, or a member of it at any depth.
func (m *Manager) contains(outer, inner *model) bool {
	if outer == nil {
		return false
	}
	found := []*model{outer}
	for i := 0; i < len(found); i++ {
		for _, member := range m.stepModels(found[i]) {
			if !slices.Contains(found, member) {
				found = append(found, member)
			}
		}
	}
	return slices.Contains(found, inner)
}

// missingMember names a member that cannot answer, or returns "". An ensemble
// stays loaded without one, so that it serves again when the member does.
func (m *Manager) missingMember(e *model) string {
	for _, step := range e.plan.steps() {
		member, _, err := m.findOffer(e.id.namespace, step.GetModelName(), step.GetModelVersion())
		if err != nil || member.stuck || m.contains(member, e) || m.missingMember(member) != "" {
			return step.GetModelName()
		}
	}
	return ""
}

// orphans picks the models that were loaded only for an ensemble, and that no
// loaded ensemble has now.
func (m *Manager) orphans(candidates []*model) []*model {
	return slices.DeleteFunc(candidates, func(candidate *model) bool {
		for e := range m.all() {
			if slices.Contains(m.members(e), candidate) {
				return true
			}
		}
		return candidate.plan == nil || !candidate.plan.terms.implied
	})
}

// offeredMembers returns the offer that each step names now, or nil if one is missing
// or has never been loaded.
func (m *Manager) offeredMembers(e *model) (members []*Offer) {
	for _, step := range e.plan.steps() {
		member, offer, err := m.findOffer(e.id.namespace, step.GetModelName(), step.GetModelVersion())
		if err != nil || offer.Config == nil || m.contains(member, e) {
			return nil
		}
		members = append(members, offer)
	}
	return members
}
