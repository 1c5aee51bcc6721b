// Command profiled is neso with Go's profiles on. When it exits, it writes cpu.pprof and
// allocs.pprof in the folder that PROFILES names.
package main

import (
	"log"
	"os"
	"path/filepath"
	"runtime/pprof"

	"neso/internal/cli"
)

func main() {
	folder := os.Getenv("PROFILES")
	// Workers are this program too, and must leave the server's files alone.
	must(os.Unsetenv("PROFILES"))
	if folder == "" {
		os.Exit(cli.Main(os.Args))
	}
	cpu, err := os.Create(filepath.Join(folder, "cpu.pprof"))
	must(err)
	allocs, err := os.Create(filepath.Join(folder, "allocs.pprof"))
	must(err)

	must(pprof.StartCPUProfile(cpu))
	status := cli.Main(os.Args)
	pprof.StopCPUProfile()
	must(pprof.Lookup("allocs").WriteTo(allocs, 0))
	os.Exit(status)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
