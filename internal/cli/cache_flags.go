package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"neso/internal/cache"
	"neso/internal/infer"
)

// cacheSettings is what the response cache's flags ask for.
type cacheSettings struct {
	kind      string // what --cache-config names
	localSize int64
	byteSize  int64 // the older flag's
	redis     cache.RedisOptions
	mistaken  bool // a value of --cache-config could not be used

	tls                               *bool
	cert, key, cacert, cacertDir, sni string
}

const (
	redisUserVariable     = "TRITONCACHE_REDIS_USERNAME"
	redisPasswordVariable = "TRITONCACHE_REDIS_PASSWORD"
)

func (s *settings) cacheFlags() []flag {
	return []flag{
		{
			name: "cache-config", arg: "CACHE,KEY=VALUE", repeatable: true, set: s.cache.add,
			help: "local,size=SIZE or redis,host=HOST,port=PORT", completions: []string{"local,size=", "redis,host=", "redis,port="},
		},
		{name: "response-cache-byte-size", arg: "N", set: lenient(sizeOrZero(&s.cache.byteSize))},
		{name: "cache-directory", arg: "DIR", set: always(inert("the local and Redis caches are built in, and no plug-ins are loaded"))},
	}
}

func sizeOrZero(to *int64) setter {
	return func(value string) error {
		if value == "0" {
			*to = 0
			return nil
		}
		return size(to)(value)
	}
}

// keys returns nil for a cache that Neso does not have.
func (c *cacheSettings) keys(kind string) map[string]setter {
	redis := &c.redis
	switch kind {
	case "local":
		return map[string]setter{"size": sizeOrZero(&c.localSize)}
	case "redis":
		return map[string]setter{
			"host": host(&redis.Host), "port": integer(&redis.Port, 1, math.MaxUint16),
			"user": text(&redis.User), "password": c.setPassword, "db": integer(&redis.DB, 0, math.MaxInt32),
			"pool_size":       integer(&redis.PoolSize, 1, math.MaxInt32),
			"connect_timeout": redisTimeout(&redis.ConnectTimeout),
			"socket_timeout":  redisTimeout(&redis.SocketTimeout),
			"wait_timeout":    redisTimeout(&redis.WaitTimeout),
			"ttl_secs": func(value string) error {
				seconds, err := parseInt(value, 1, math.MaxInt32)
				redis.TTL = time.Duration(seconds) * time.Second
				return err
			},
			"tls_enabled": func(value string) error {
				c.tls = new(bool)
				return boolean(c.tls)(value)
			},
			"cert": text(&c.cert), "key": text(&c.key), "cacert": text(&c.cacert), "cacert_dir": text(&c.cacertDir), "sni": text(&c.sni),
		}
	default:
		return nil
	}
}

func redisTimeout(to *time.Duration) setter {
	return func(value string) error {
		err := duration(to, time.Millisecond)(value)
		if err == nil && *to == 0 {
			return inert("no request waits for Redis without a limit, so a timeout of 0 stands for the default")
		}
		return err
	}
}

// cacheIsOff begins the warning for a mistake. A cache that was set up in part might reach
// Redis without the TLS or the database that was meant.
const cacheIsOff = "no response is cached: "

// add reads CACHE,KEY=VALUE, and any more ,KEY=VALUE. No message repeats a value, which
// may be a password.
func (c *cacheSettings) add(value string) error {
	err := c.parse(value)
	if err == nil || errors.As(err, new(inert)) {
		return err
	}
	c.mistaken = true
	return inert(cacheIsOff + err.Error())
}

func (c *cacheSettings) parse(value string) error {
	kind, rest, _ := strings.Cut(value, ",")
	if kind == "" || strings.ContainsAny(kind, "=:@") || !strings.Contains(rest, "=") {
		return errors.New("expected CACHE,KEY=VALUE, such as local,size=256MiB or redis,host=HOST,port=PORT")
	}
	keys := c.keys(kind)
	if keys == nil {
		return errors.New("there is no cache " + infer.Quote(kind) + ", only local and redis")
	}
	if c.kind = cmp.Or(c.kind, kind); c.kind != kind {
		return errors.New("multiple cache configurations were given; choose local or redis")
	}
	var idle error
	for rest != "" {
		var key, setting string
		key, setting, rest = cutCacheSetting(rest)
		set := keys[key]
		if set == nil {
			// What follows is not read, as it may be the rest of a misspelt password.
			return errors.New("the " + kind + " cache has no setting " + infer.Quote(key))
		}
		if err := set(setting); errors.As(err, new(inert)) {
			idle = err
		} else if err != nil {
			return fmt.Errorf("%s,%s: %w", kind, key, err)
		}
	}
	return idle
}

// setPassword refuses one that has swallowed a key of TLS, and so would be sent in plain text.
func (c *cacheSettings) setPassword(value string) error {
	for _, key := range []string{"tls_enabled", "cert", "key", "cacert", "cacert_dir", "sni"} {
		if strings.Contains(value, ","+key+"=") {
			return errors.New("it runs to the end of its flag, so put the keys of TLS before it, or the password in " + redisPasswordVariable)
		}
	}
	c.redis.Password = value
	return nil
}

// cutCacheSetting takes KEY=VALUE off the text. A value ends before the next ",WORD=",
// except that a password, which may hold anything, runs to the end.
func cutCacheSetting(text string) (key, value, rest string) {
	key, value, _ = strings.Cut(text, "=")
	if key == "password" {
		return key, value, ""
	}
	before, _, more := strings.Cut(value, "=")
	if comma := strings.LastIndex(before, ","); more && comma >= 0 {
		return key, value[:comma], value[comma+1:]
	}
	return key, value, ""
}

// resolveCache settles the cache's options from its flags and Triton's variables.
func (s *settings) resolveCache(getenv func(string) string) (warnings []warning) {
	c := &s.cache
	switch {
	case c.mistaken:
		return nil // add has warned
	case c.kind == "":
		s.Cache.LocalSize = c.byteSize
	case c.kind == "local":
		s.Cache.LocalSize = c.localSize
	default:
		if err := c.resolveRedis(getenv); err != nil {
			return []warning{{"--cache-config", cacheIsOff + err.Error()}}
		}
		if s.Cache.Redis = &c.redis; c.redis.TLS == nil && c.hasTLSKeys() {
			warnings = append(warnings, warning{"--cache-config", "with tls_enabled=false, the certificates and sni are not used"})
		}
	}
	if c.kind != "" && c.byteSize > 0 {
		warnings = append(warnings, warning{"--response-cache-byte-size", "--cache-config takes its place"})
	}
	s.Engine.Models.Config.ResponseCache = s.Cache.Enabled()
	return warnings
}

func (c *cacheSettings) hasTLSKeys() bool {
	return cmp.Or(c.cert, c.key, c.cacert, c.cacertDir, c.sni) != ""
}

func (c *cacheSettings) resolveRedis(getenv func(string) string) (err error) {
	if c.redis.Host == "" || c.redis.Port == 0 {
		return errors.New("the redis cache needs both a host and a port, such as redis,host=HOST,port=6379")
	}
	c.redis.User = cmp.Or(c.redis.User, getenv(redisUserVariable))
	c.redis.Password = cmp.Or(c.redis.Password, getenv(redisPasswordVariable))
	if implied := c.hasTLSKeys(); *cmp.Or(c.tls, &implied) {
		c.redis.TLS, err = c.readTLS()
	}
	return err
}

func (c *cacheSettings) readTLS() (*tls.Config, error) {
	config, err := tlsFiles{roots: c.cacert, certificate: c.cert, key: c.key}.config(c.sni)
	if err != nil {
		return nil, err
	}
	config.ServerName = c.sni
	if c.cacertDir == "" {
		return config, nil
	}
	config.RootCAs = cmp.Or(config.RootCAs, x509.NewCertPool())
	files, _ := os.ReadDir(c.cacertDir)
	found := false
	for _, file := range files {
		pem, _ := os.ReadFile(filepath.Join(c.cacertDir, file.Name())) // the folder may hold other things
		found = config.RootCAs.AppendCertsFromPEM(pem) || found
	}
	if !found {
		return nil, fmt.Errorf("redis,cacert_dir: %s is not a readable folder of PEM certificates", infer.Quote(c.cacertDir))
	}
	return config, nil
}
