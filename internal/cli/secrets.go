package cli

import (
	"os"

	"neso/internal/access"
)

// clientKeyVariable is the API key that Neso's own clients send.
const clientKeyVariable = "NESO_API_KEY"

// secretVariables can hold a server's secrets.
var secretVariables = []string{
	access.KeysVariable, "NESO_HTTP_RESTRICTED_API", "NESO_GRPC_RESTRICTED_PROTOCOL",
	"NESO_CACHE_CONFIG", "TRITONCACHE_REDIS_USERNAME", "TRITONCACHE_REDIS_PASSWORD", sageMakerArguments,
}

// takeSecrets moves them from the environment to p, so that no child inherits them,
// whichever package or library starts it.
func (p *program) takeSecrets() {
	p.secrets = map[string]string{}
	for _, name := range secretVariables {
		if value := os.Getenv(name); value != "" {
			p.secrets[name] = value
			_ = os.Unsetenv(name) // it never fails on Unix
		}
	}
}

// getenv is os.Getenv, with the secrets.
func (p *program) getenv(name string) string {
	if value, ok := p.secrets[name]; ok {
		return value
	}
	return os.Getenv(name)
}

// hideSecrets keeps a server's secrets from the models that it is about to run.
func (p *program) hideSecrets(s *settings) {
	hasKeys := s.Security.KeyFile != "" || s.Security.Keys != ""
	if hasKeys {
		// Here it is likely to be one of them. Elsewhere a model may need it, for another server.
		_ = os.Unsetenv(clientKeyVariable)
	}
	if hasKeys || len(s.Security.TLS) > 0 || len(p.secrets) > 0 || s.HasStores() {
		if err := forbidInspection(); err != nil {
			s.Log.Warn("other processes of this user can read the server's memory and first environment", "error", err)
		}
	}
}
