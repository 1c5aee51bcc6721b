package cli

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"strings"

	"neso/internal/backend/builtin"
	"neso/internal/backend/onnx"
	"neso/internal/observe"
	"neso/internal/server"
	"neso/internal/trace"
)

// settings is what the flags of serve ask for.
type settings struct {
	server.Options
	log     observe.LogOptions
	logFile string
	// traceModesUsed are the modes that trace settings were given for.
	traceModesUsed []trace.Mode
	limiter        limiterSettings
	cache          cacheSettings

	tls      tlsSettings
	platform platformSettings

	// resolve folds these into Options.
	grpcMaxInputSize             int64
	host                         string
	noAutoComplete, strictConfig bool
	backendConfig                map[string]map[string]string // by backend; "" is for all
}

// defaultMaxBatchSize is the one --backend-config key that belongs to auto-complete
// and not to a backend.
const defaultMaxBatchSize = "default-max-batch-size"

// addBackendConfig reads [BACKEND,]KEY=VALUE.
func (s *settings) addBackendConfig(value string) error {
	name, setting, ok := strings.Cut(value, "=")
	backend, key, scoped := strings.Cut(name, ",")
	if !scoped {
		backend, key = "", name
	}
	if !ok || key == "" || scoped && backend == "" {
		return errors.New("expected KEY=VALUE or BACKEND,KEY=VALUE")
	}
	if key == defaultMaxBatchSize {
		if _, err := parseInt(setting, 0, math.MaxInt32); err != nil {
			return err
		}
	}
	if s.backendConfig == nil {
		s.backendConfig = map[string]map[string]string{}
	}
	if s.backendConfig[backend] == nil {
		s.backendConfig[backend] = map[string]string{}
	}
	s.backendConfig[backend][key] = setting
	return nil
}

// setVerbose takes a level or a boolean, as Triton does.
func (s *settings) setVerbose(value string) error {
	if on, err := parseBool(value); err == nil {
		if s.log.Verbose = 0; on {
			s.log.Verbose = 1
		}
		return nil
	}
	level, err := parseInt(value, 0, math.MaxInt32)
	s.log.Verbose = level
	return err
}

// read fills s from its flags.
func (s *settings) read(flags *flagSet, getenv func(string) string) ([]warning, error) {
	s.presetPlatforms()
	warnings, err := flags.apply(getenv)
	if err != nil {
		return nil, err
	}
	if err := s.resolvePlatforms(); err != nil {
		return nil, err
	}
	warnings = append(warnings, s.checkMetrics()...)
	unused, err := s.resolveSecurity(getenv)
	if err != nil {
		return nil, err
	}
	warnings = append(warnings, unused...)
	warnings = append(warnings, s.resolveCache(getenv)...)
	warnings = append(warnings, s.resolveTrace()...)
	warnings = append(warnings, s.checkLibraries()...)
	more, err := s.checkControl()
	if err != nil {
		return nil, err
	}
	return append(warnings, more...), s.resolve()
}

// resolve settles what depends on more than one flag.
func (s *settings) resolve() error {
	s.HTTPEndpoint.Host = cmp.Or(s.HTTPEndpoint.Host, s.host)
	s.GRPCEndpoint.Host = cmp.Or(s.GRPCEndpoint.Host, s.host)
	s.MetricsEndpoint.Host = cmp.Or(s.MetricsEndpoint.Host, s.HTTPEndpoint.Host)

	s.GRPC.MaxMessageSize = int(min(s.grpcMaxInputSize, math.MaxInt32))

	forONNX := map[string]string{}
	maps.Copy(forONNX, s.backendConfig[""])
	maps.Copy(forONNX, s.backendConfig[onnx.Name])
	batchSize, err := parseInt(cmp.Or(forONNX[defaultMaxBatchSize], "4"), 0, math.MaxInt32)
	delete(forONNX, defaultMaxBatchSize)
	s.Settings = map[string]map[string]string{}
	maps.Copy(s.Settings, s.backendConfig)
	s.Settings[onnx.Name] = forONNX
	delete(s.Settings, "")
	s.Libraries.Settings = s.backendConfig

	config := &s.Engine.Models.Config
	config.ModelFiles = builtin.ModelFiles()
	config.DefaultMaxBatchSize = int32(batchSize)
	config.AutoComplete = !s.noAutoComplete && !s.strictConfig
	s.resolveLimiter()
	s.Engine.ServerVersion = version()
	return err
}
