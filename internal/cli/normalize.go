package cli

import (
	"fmt"
	"strings"

	"neso/internal/infer"
)

// normalize rewrites Triton's spellings into those that cobra reads: it expands
// abbreviations and aliases, and joins a boolean to a value in the next word.
func normalize(p *program, args []string) ([]string, error) {
	// If there is no such command, cobra says so when it runs.
	cmd, _, _ := p.Find(args)
	set := p.flags[cmd]
	words := make([]string, 0, len(args))
	for i := 0; i < len(args); i++ {
		if set == nil || args[i] == "--" {
			return append(words, args[i:]...), nil
		}
		body, isFlag := strings.CutPrefix(args[i], "--")
		if !isFlag || body == "help" {
			words = append(words, args[i])
			continue
		}
		name, value, hasValue := strings.Cut(body, "=")
		f, err := set.find(name)
		if err != nil {
			return nil, fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
		}
		if !hasValue && i+1 < len(args) && f.takes(args[i+1]) {
			i++
			value, hasValue = args[i], true
		}
		switch {
		case hasValue:
			words = append(words, "--"+f.name+"="+value)
		case f.arg == "":
			words = append(words, "--"+f.name)
		default:
			return nil, fmt.Errorf("--%[1]s needs a value: --%[1]s %[2]s", f.name, f.arg)
		}
	}
	return words, nil
}

// takes reports whether the word after f is its value. Another flag never is: that
// is what a script gives when one of its variables is empty.
func (f *flag) takes(word string) bool {
	if f.arg == "" {
		_, err := parseBool(word)
		return err == nil
	}
	return !strings.HasPrefix(word, "--")
}

// find returns the flag with this name, or the only one of Triton's that begins with it.
func (s *flagSet) find(name string) (*givenFlag, error) {
	var matches []string
	var match *givenFlag
	for _, f := range s.flags {
		switch {
		case name == "":
		case name == f.name || name == f.alias:
			return f, nil
		case !f.own && (strings.HasPrefix(f.name, name) || strings.HasPrefix(f.alias, name)):
			matches, match = append(matches, "--"+f.name), f
		}
	}
	switch len(matches) {
	case 0:
		return nil, fmt.Errorf("unknown flag %s", infer.Quote("--"+name))
	case 1:
		return match, nil
	default:
		return nil, fmt.Errorf("%s could be any of %s", infer.Quote("--"+name), strings.Join(matches, ", "))
	}
}
