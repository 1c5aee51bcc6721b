package cli

import (
	"io"

	"neso/internal/observe"
	"neso/internal/server"
)

// checkWorker is the command line of the process that loads one model for a check.
var checkWorker = []string{"neso", "check-worker"}

// given returns the values that the command line or the environment has for each flag.
func (s *flagSet) given(getenv func(string) string) map[string][]string {
	all := map[string][]string{}
	for _, f := range s.flags {
		if all[f.name] = f.values; len(f.values) == 0 {
			_, all[f.name] = f.fromEnvironment(getenv)
		}
	}
	return all
}

// optionsFrom reads what given returned, as serve would. That comes over a socket, since some flags hold secrets.
func optionsFrom(given map[string][]string, stderr io.Writer) (server.Options, error) {
	var s settings
	var flags flagSet
	for _, g := range s.flags() {
		for _, f := range g.flags {
			flags.flags = append(flags.flags, &givenFlag{flag: f, values: given[f.name]})
		}
	}
	_, err := s.read(&flags, func(string) string { return "" })
	if s.log.Verbose > 0 {
		s.Log = observe.NewLogger(stderr, s.log)
	}
	return s.Options, err
}
