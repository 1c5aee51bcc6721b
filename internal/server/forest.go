package server

import "neso/internal/backend/forest/convert"

// forestImporter is the command line that calls RunForestImporter, whatever the server's own name.
var forestImporter = []string{"neso", "forest-importer"}

// RunForestImporter converts one forest for the process that started this one.
func RunForestImporter() error { return convert.Work() }
