package locate

import (
	"fmt"
	"regexp"
)

// advice is by the words of glibc's loader, and those in which backends refuse a server.
var advice = []struct {
	symptom string
	fix     string
}{
	{`cannot open shared object file`, "install that library, and add its folder to the server's LD_LIBRARY_PATH"},
	{"version `(GLIBC|GLIBCXX|CXXABI)_[^']*' not found", "the backend was built on a newer system; run Neso on the one that it was built for, or build it on this one"},
	{`undefined symbol: TRITON`, "use a build of the backend for an older Triton, or a newer Neso"},
	{`undefined symbol`, "link the backend against the library that defines it, or use the version of that library which it was built with"},
	{`failed to map segment`, "keep it on a file system that is not mounted noexec"},
	{`(?i)API version`, "use a build of the backend for an older Triton, or a newer Neso"},
}

// Advise adds the fix to an error from loading a library, if it knows one.
func Advise(err error) error {
	if err == nil {
		return nil
	}
	for _, a := range advice {
		// Compiling here keeps the cost off the start of every process.
		if regexp.MustCompile(a.symptom).MatchString(err.Error()) {
			return fmt.Errorf("%w; %s", err, a.fix)
		}
	}
	return err
}
