package cli

import (
	"math"
	"time"

	"neso/internal/observe"
)

// tritonDefaults are the defaults that differ under [tritonName].
var tritonDefaults = map[string]string{"id": "triton", "host": "0.0.0.0", "grpc-max-input-size": "2GiB", "python-requirements": "false"}

// mostThreads is far beyond any machine, and catches a size given by mistake.
const mostThreads = 1 << 16

// flags is the table of serve and demo.
func (s *settings) flags() []group {
	return []group{
		{"Models", s.modelFlags()},
		{"Model control", s.controlFlags()},
		{"Cloud stores", s.storeFlags()},
		{"Rate limiter", s.limiterFlags()},
		{"Response cache", s.cacheFlags()},
		{"Snapshots", s.snapshotFlags()},
		{"Server", s.serverFlags()},
		{"Listeners", s.listenerFlags()},
		{"Managed platforms", s.platformFlags()},
		{"Security", s.securityFlags()},
		{"Limits", s.limitFlags()},
		{"gRPC connections, in milliseconds", s.keepaliveFlags()},
		{"Logs and metrics", s.observeFlags()},
		{"Traces and headers", s.traceFlags()},
		{"Runtimes", runtimeFlags(&s.Runtimes)},
		{"", inertFlags()},
	}
}

func (s *settings) modelFlags() []flag {
	models := &s.Engine.Models
	return []flag{
		{name: "model-repository", alias: "model-store", arg: "DIR", repeatable: true, set: paths(&models.Repositories), help: "a folder of models, or s3://, gs:// or as://"},
		{name: "model-config-name", arg: "NAME", set: text(&models.ConfigName), help: "prefer configs/NAME.pbtxt to config.pbtxt"},
		{name: "disable-auto-complete-config", set: boolean(&s.noAutoComplete), help: "take nothing in a config from the model file"},
		{name: "strict-model-config", set: boolean(&s.strictConfig)},
		{name: "backend-config", arg: "[BACKEND,]KEY=VALUE", repeatable: true, set: s.addBackendConfig, help: "a backend setting", completions: []string{defaultMaxBatchSize + "="}},
		{name: "backend-directory", arg: "DIR", initial: "/opt/tritonserver/backends", set: text(&s.BackendDir), help: "your own backends"},
		{name: "backend-libraries", own: true, arg: "BACKEND,...", repeatable: true, set: commaList(&s.Libraries.TakeOver), help: "use their libraries, not the built-in ones"},
		{name: "python-requirements", own: true, initial: "true", set: negated(&s.Runtimes.IgnoreRequirements), help: "install a Python model's requirements.txt"},
		{name: "model-load-thread-count", arg: "N", initial: "4", set: integer(&models.LoadThreads, 1, mostThreads), help: "models that load at once"},
		{name: "model-load-retry-count", arg: "N", initial: "0", set: integer(&models.LoadRetries, 0, math.MaxInt32), help: "further tries after a failed load"},
	}
}

func (s *settings) serverFlags() []flag {
	return []flag{
		{name: "threads", own: true, arg: "N", set: integer(&s.Threads, 1, mostThreads), help: "threads for all models (default: the CPU limit)"},
		{name: "min-supported-compute-capability", arg: "VERSION", initial: "6.0", set: capability(&s.MinComputeCapability), help: "leave older GPUs unused"},
		{name: "exit-on-error", initial: "true", set: boolean(&s.ExitOnError), help: "exit if a model fails to load"},
		{name: "strict-readiness", initial: "true", set: boolean(&s.Engine.StrictReadiness), help: "be ready only when every model is"},
		{name: "exit-timeout-secs", arg: "N", initial: "30", set: duration(&s.ExitTimeout, time.Second), help: "time for requests to finish at exit"},
		{name: "drain-delay", own: true, arg: "TIME", set: timeSpan(&s.DrainDelay), help: "at exit, still serve for this long while clients move away"},
		{name: "id", arg: "NAME", initial: "neso", set: text(&s.Engine.ServerName), help: "the name in the server's metadata"},
	}
}

func (s *settings) listenerFlags() []flag {
	http, grpc, metrics := &s.HTTPEndpoint, &s.GRPCEndpoint, &s.MetricsEndpoint
	return []flag{
		{name: "host", own: true, arg: "ADDRESS", initial: "127.0.0.1", set: host(&s.host), help: "where to listen; 0.0.0.0 is everywhere", completions: []string{"127.0.0.1", "0.0.0.0"}},
		{name: "http-port", arg: "PORT", initial: "8000", set: port(&http.Port), help: "0 picks a free port"},
		{name: "grpc-port", arg: "PORT", initial: "8001", set: port(&grpc.Port), help: "0 picks a free port"},
		{name: "metrics-port", arg: "PORT", initial: "8002", set: port(&metrics.Port), help: "0 picks a free port"},
		{name: "http-address", arg: "ADDRESS", set: host(&http.Host), help: "overrides --host for HTTP and metrics"},
		{name: "grpc-address", arg: "ADDRESS", set: host(&grpc.Host), help: "overrides --host for gRPC"},
		{name: "metrics-address", arg: "ADDRESS", set: host(&metrics.Host), help: "overrides --http-address for metrics"},
		{name: "allow-http", initial: "true", set: boolean(&http.Enabled), help: "serve HTTP"},
		{name: "allow-grpc", initial: "true", set: boolean(&grpc.Enabled), help: "serve gRPC"},
		{name: "allow-metrics", initial: "true", set: boolean(&metrics.Enabled), help: "serve Prometheus metrics"},
		{name: "allow-console", own: true, initial: "true", set: negated(&s.NoConsole), help: "serve the web console at /ui"},
		{name: "allow-client-shm", set: s.allowClientSHM, help: "let clients pass tensors in shared memory"},
		{name: "reuse-http-port", set: boolean(&http.ReusePort), help: "share the HTTP port with other processes"},
		{name: "reuse-grpc-port", set: boolean(&grpc.ReusePort), help: "share the gRPC port with other processes"},
		{name: "http-max-input-size", arg: "SIZE", initial: "64MiB", set: size(&s.HTTP.MaxInputSize), help: "the largest request, decompressed"},
		{name: "grpc-max-input-size", own: true, arg: "SIZE", initial: "256MiB", set: size(&s.grpcMaxInputSize), help: "the largest request, decompressed"},
		s.compressionFlag(),
		{name: "http-allowed-origins", own: true, arg: "ORIGIN,...", repeatable: true, set: commaList(&s.HTTP.AllowedOrigins), help: "web pages that may call the server"},
		{name: "http-allowed-hosts", own: true, arg: "NAME,...", repeatable: true, set: commaList(&s.HTTP.AllowedHosts), help: "host names to answer to, besides localhost"},
	}
}

func (s *settings) keepaliveFlags() []flag {
	const ms = time.Millisecond
	grpc := &s.GRPC
	return []flag{
		{name: "grpc-keepalive-time", arg: "MS", initial: "7200000", set: duration(&grpc.KeepaliveTime, ms), help: "silence before a ping"},
		{name: "grpc-keepalive-timeout", arg: "MS", initial: "20000", set: duration(&grpc.KeepaliveTimeout, ms), help: "wait for a ping's answer"},
		{name: "grpc-keepalive-permit-without-calls", initial: "true", set: negated(&grpc.RefusePingsWithoutCalls), help: "let idle clients ping"},
		{name: "grpc-http2-min-recv-ping-interval-without-data", arg: "MS", set: duration(&grpc.MinPingInterval, ms), help: "drop clients that ping more often"},
		{name: "grpc-max-connection-age", arg: "MS", set: duration(&grpc.MaxConnectionAge, ms), help: "ask clients to reconnect after this"},
		{name: "grpc-max-connection-age-grace", arg: "MS", set: duration(&grpc.MaxConnectionAgeGrace, ms), help: "then give their calls this long"},
	}
}

func (s *settings) observeFlags() []flag {
	formats := []string{string(observe.LogDefault), string(observe.LogISO8601), string(observe.LogJSON)}
	return []flag{
		{name: "log-format", arg: "FORMAT", set: oneOf(&s.log.Format, formats...), help: "default, ISO8601 or json", completions: formats},
		{name: "log-file", arg: "FILE", set: text(&s.logFile), help: "append the log here, not to standard error"},
		{name: "log-verbose", arg: "LEVEL", set: s.setVerbose, help: "1 or more logs debugging detail", completions: []string{"0", "1"}},
		{name: "log-info", initial: "true", set: boolean(&s.log.Info), help: "log information"},
		{name: "log-warning", initial: "true", set: boolean(&s.log.Warning), help: "log warnings"},
		{name: "log-error", initial: "true", set: boolean(&s.log.Error), help: "log errors"},
		{name: "allow-cpu-metrics", initial: "true", set: boolean(&s.Metrics.CPU), help: "report the machine's CPU and memory use"},
		{name: "allow-gpu-metrics", initial: "true", set: boolean(&s.GPUMetrics), help: "report each GPU's load, memory and power"},
		s.metricsConfigFlag(),
		{name: "metrics-interval-ms", arg: "MS", initial: "2000", set: milliseconds(&s.Metrics.CPUInterval), help: "least time between CPU and GPU readings"},
	}
}
