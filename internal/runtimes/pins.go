package runtimes

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed pins
var embeddedPins embed.FS

// pinFiles has NAME.in for each managed environment, and the NAME.lock that 'make pin'
// made of it, if it could. They are read only when an environment is asked for.
var pinFiles fs.FS = embeddedPins

// A packageSet is what a managed environment holds. It is that runtime's name.
type packageSet string

func (s packageSet) read(suffix string) string {
	text, _ := fs.ReadFile(pinFiles, "pins/"+string(s)+suffix) // embedded, so at worst absent
	return string(text)
}

// wanted returns the requirements that the set was asked to meet. They name its folder,
// and the lock does not, so that a new lock makes nobody download gigabytes again.
func (s packageSet) wanted() string {
	var lines []string
	for line := range strings.Lines(s.read(".in")) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}

// lockFor returns a requirements file with every package's version and hashes, if there
// is one that covers the interpreter.
func (s packageSet) lockFor(base Interpreter) (lock string, ok bool) {
	lock = s.read(".lock")
	return lock, strings.Contains(lock, "\n# for "+base.ABI+"\n")
}
