package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/server"
)

// An environment is a container as a managed platform has set it up. It gives flags their
// values where neither the command line nor their own variables do.
type environment struct {
	flags  *flagSet
	getenv func(string) string
	// root is where the platforms' folders are sought.
	root string
	// asTriton is set under [tritonName].
	asTriton bool
}

// adopt finds the platform, and implies the flags that its contract needs.
func (e environment) adopt() error {
	var platform server.Protocol
	if oneOf(&platform, platformNames...)(cmp.Or(e.value("platform"), string(autoPlatform))) != nil {
		return nil //nolint:nilerr // reading the flags reports it
	}
	if platform == autoPlatform {
		platform = e.detect()
		e.flag("platform").values = []string{string(platform)}
	}
	if platform != noPlatform {
		e.imply("host", "0.0.0.0")
	}
	switch platform {
	case server.SageMaker:
		if err := e.enterSageMaker(); err != nil {
			return err
		}
	case server.VertexAI:
		e.imply("allow-vertex-ai", "true")
	case server.AzureML:
		e.implyRepository(repositoryIn(e.getenv("AZUREML_MODEL_DIR")))
	case server.OCI:
		e.implyRepository(repositoryIn(filepath.Join(e.root, ociModels)))
	default:
	}
	if platform != server.SageMaker && e.isTrue("allow-sagemaker") {
		e.translate(sageMakerPortVariables)
	}
	if e.isTrue("allow-vertex-ai") {
		e.translate(vertexVariables)
		e.implyRepository(e.getenv("AIP_STORAGE_URI"))
		if platform == server.VertexAI {
			e.imply("allow-http", "false")
			e.imply("allow-grpc", "false")
		}
	}
	return nil
}

// detect leaves a command line that names a repository alone: it is complete, and a variable
// that it has merely inherited must not move its ports or open them to the network.
func (e environment) detect() server.Protocol {
	isSet := func(t translation) bool { return e.getenv(t.variable) != "" }
	switch {
	case e.getenv("AIP_MODE") == "PREDICTION" && e.wantsVertexPort():
		return server.VertexAI
	case e.value("model-repository") != "":
		return noPlatform
	case slices.ContainsFunc(sageMakerPortVariables, isSet), slices.ContainsFunc(sageMakerEntryVariables, isSet),
		e.getenv(sageMakerArguments) != "", isFolder(filepath.Join(e.root, sageMakerModels)):
		return server.SageMaker
	case e.getenv("AZUREML_MODEL_DIR") != "":
		return server.AzureML
	case isFolder(filepath.Join(e.root, ociModels)):
		return server.OCI
	default:
		return noPlatform
	}
}

// wantsVertexPort makes an exception for Triton's command lines, which count on Triton's rule.
func (e environment) wantsVertexPort() bool {
	if e.value("allow-vertex-ai") != "" {
		return e.isTrue("allow-vertex-ai")
	}
	return e.value("model-repository") == "" || e.asTriton && !e.servesVertexByHTTP()
}

// servesVertexByHTTP reports whether a deployment has pointed Vertex AI at the HTTP port's own routes.
func (e environment) servesVertexByHTTP() bool {
	return e.isTrue("allow-http") && e.value("http-port") == e.getenv("AIP_HTTP_PORT") && strings.HasPrefix(e.getenv("AIP_HEALTH_ROUTE"), "/v2")
}

func (e environment) enterSageMaker() error {
	e.imply("allow-sagemaker", "true")
	for _, protocol := range []string{"http", "grpc", "metrics"} {
		e.imply("allow-"+protocol, "false")
	}
	e.imply("model-control-mode", "explicit")
	e.imply("exit-timeout-secs", "25") // SageMaker kills at 30
	e.translate(sageMakerPortVariables)
	e.translate(sageMakerEntryVariables)
	if err := e.implyArguments(sageMakerArguments); err != nil {
		return fmt.Errorf("%s: %w", sageMakerArguments, err)
	}
	if !e.isTrue("sagemaker-multi-model") {
		e.flag("model-repository").imply("", filepath.Join(e.root, sageMakerModels))
	}
	return nil
}

// implyArguments splits a variable at its blanks, with no quoting, as Triton's image does.
func (e environment) implyArguments(variable string) error {
	for words := strings.Fields(e.getenv(variable)); len(words) > 0; words = words[1:] {
		body, isFlag := strings.CutPrefix(words[0], "--")
		if !isFlag {
			return fmt.Errorf("expected a flag, got %s; a value cannot hold a blank", infer.Quote(words[0]))
		}
		name, value, hasValue := strings.Cut(body, "=")
		f, err := e.flags.find(name)
		switch {
		case err != nil:
			return err
		case hasValue:
		case len(words) > 1 && f.takes(words[1]):
			words = words[1:]
			value = words[0]
		case f.arg == "":
			value = "true"
		default:
			return fmt.Errorf("--%[1]s needs a value: --%[1]s %[2]s", f.name, f.arg)
		}
		f.imply("--"+f.name+" in "+variable, value)
	}
	return nil
}

func (e environment) translate(translations []translation) {
	for _, t := range translations {
		if value := e.getenv(t.variable); value != "" {
			e.flag(t.flag).imply(t.variable, t.prefix+value)
		}
	}
}

func (e environment) imply(name, value string) { e.flag(name).imply("", value) }

func (e environment) implyRepository(place string) {
	if place != "" {
		e.imply("model-repository", place)
	}
}

// flag takes a name from the table, which cannot fail.
func (e environment) flag(name string) *givenFlag {
	f, _ := e.flags.find(name)
	return f
}

// value is the last that a flag would be given as things stand, or empty.
func (e environment) value(name string) string {
	values, _ := e.flag(name).settle(e.getenv)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1].value
}

func (e environment) isTrue(name string) bool {
	on, _ := parseBool(e.value(name))
	return on
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// repositoryIn returns dir, or the one folder of it that is a repository: an upload or a zip
// file often keeps the repository's own folder.
func repositoryIn(dir string) string {
	hasModels := func(dir string) bool {
		models, _, _ := repository.Scan(dir)
		return len(models) > 0
	}
	if dir == "" || hasModels(dir) {
		return dir
	}
	var found []string
	entries, _ := os.ReadDir(dir) // the server reports it
	for _, entry := range entries {
		if inner := filepath.Join(dir, entry.Name()); entry.Name() != "__MACOSX" && hasModels(inner) {
			found = append(found, inner)
		}
	}
	if len(found) != 1 {
		return dir
	}
	return found[0]
}
