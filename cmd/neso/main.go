// Neso serves trained models from a Triton model repository.
package main

import (
	"os"

	"neso/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
