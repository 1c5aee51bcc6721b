package console

import (
	"slices"
	"testing"

	"neso/internal/access"
	"neso/internal/lifecycle"
)

type oneWriter struct{ Models }

func (oneWriter) Summaries() []lifecycle.Summary {
	return []lifecycle.Summary{{Name: "chat", Backend: "llamacpp", Writes: true}}
}

func TestCatalogTellsOnlyWhatPermittedRoutesWould(t *testing.T) {
	for _, tc := range []struct {
		permitted []access.Action
		backend   string
		writes    bool
	}{
		{nil, "", false},
		{[]access.Action{access.ReadMetadata}, "llamacpp", false},
		{[]access.Action{access.ListLanguageModels}, "", true},
		{[]access.Action{access.ReadConfig}, "llamacpp", true},
	} {
		check := func(action access.Action) *access.Denial {
			if slices.Contains(tc.permitted, action) {
				return nil
			}
			return &access.Denial{Reason: access.Restricted}
		}
		got := (&Console{Models: oneWriter{}}).catalog(Request{Check: check}).Models[0]
		if got.Name != "chat" || got.Backend != tc.backend || got.Writes != tc.writes {
			t.Errorf("%+v: got %+v", tc, got)
		}
	}
}
