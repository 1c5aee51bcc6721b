package cli

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"neso/internal/cache"
)

func TestCacheFlags(t *testing.T) {
	const redis = "--cache-config=redis,host=::1,port=1 "
	for line, want := range map[string]cache.Options{
		"":                                {},
		"--response-cache-byte-size=0":    {},
		"--response-cache-byte-size=9":    {LocalSize: 9},
		"--cache-config local,size=1KiB":  {LocalSize: 1024},
		"NESO_CACHE_CONFIG=local,size=12": {LocalSize: 12},
		redis + "--cache-config=redis,user=u,password=a,db=1": {Redis: &cache.RedisOptions{Host: "::1", Port: 1, User: "u", Password: "a,db=1"}},
		redis + "--cache-config=redis,db=2,pool_size=3,connect_timeout=4,socket_timeout=5,wait_timeout=6,ttl_secs=7": {Redis: &cache.RedisOptions{
			Host: "::1", Port: 1, DB: 2, PoolSize: 3,
			ConnectTimeout: 4 * time.Millisecond, SocketTimeout: 5 * time.Millisecond, WaitTimeout: 6 * time.Millisecond, TTL: 7 * time.Second,
		}},
	} {
		s, warnings, err := parse(nil, line)
		if err != nil || len(warnings) > 0 {
			t.Errorf("%s: error %v, warnings %v", line, err, warnings)
		} else if !reflect.DeepEqual(s.Cache, want) || s.Engine.Models.Config.ResponseCache != want.Enabled() {
			t.Errorf("%s: got %+v and %+v", line, s.Cache, s.Cache.Redis)
		}
	}
	for keys, want := range map[string]bool{"tls_enabled=true": true, "sni=redis.example": true, "tls_enabled=false": false} {
		if s, _, err := parse(nil, redis+"--cache-config=redis,"+keys); err != nil || (s.Cache.Redis.TLS != nil) != want {
			t.Errorf("%s: TLS is not %v, with the error %v", keys, want, err)
		}
	}
}

func TestAMistakeTurnsTheCacheOffAndHidesThePassword(t *testing.T) {
	const redis = "--cache-config=redis,host=::1,port=1 "
	for line, want := range map[string]string{
		"--cache-config=redis://:secret@host":                           "expected CACHE,KEY=VALUE",
		"--cache-config=redis,port=x,password=secret":                   "redis,port: expected a whole number",
		"--cache-config=redis,password=secret":                          "needs both a host and a port",
		"--cache-config=local,size=-1":                                  "local,size: expected",
		"--cache-config=plugin,password=secret":                         "there is no cache 'plugin'",
		redis + "--cache-config=local,size=1":                           "multiple cache configurations",
		redis + "--cache-config=redis,pasword=secret,secret=1":          "no setting 'pasword'",
		redis + "--cache-config=redis,tls=true":                         "no setting 'tls'",
		redis + "--cache-config=redsi,tls_enabled=true":                 "there is no cache 'redsi'",
		redis + "--cache-config=redis,tls_enabled=yes":                  "expected true",
		redis + "--cache-config=redis,password=secret,tls_enabled=true": "put the keys of TLS before it",
		redis + "--cache-config=redis,cacert=missing":                   "authorities to trust: open missing",
		redis + "--cache-config=redis,cacert_dir=missing":               "'missing' is not a readable folder",
		redis + "--cache-config=redis,cert=missing":                     "certificate and key: open missing",
	} {
		s, warnings, err := parse(nil, line)
		said := fmt.Sprint(warnings)
		if err != nil || !strings.Contains(said, cacheIsOff) || !strings.Contains(said, want) || strings.Contains(said, "secret") {
			t.Errorf("%s: got %s and %v, want %q", line, said, err, want)
		} else if s.Cache.Enabled() || s.Engine.Models.Config.ResponseCache {
			t.Errorf("%s: the cache is on", line)
		}
	}
}

func TestASpareSettingLeavesTheCacheOn(t *testing.T) {
	const redis = "--cache-config=redis,host=::1,port=1 "
	for line, want := range map[string]string{
		"--cache-config=local,size=1 --response-cache-byte-size=2": "takes its place",
		redis + "--cache-config=redis,socket_timeout=0":            "stands for the default",
		redis + "--cache-config=redis,sni=a,tls_enabled=false":     "are not used",
	} {
		s, warnings, err := parse(nil, line)
		if err != nil || !strings.Contains(fmt.Sprint(warnings), want) || !s.Cache.Enabled() || s.Cache.LocalSize > 1 {
			t.Errorf("%s: got %v and %v, want %q", line, warnings, err, want)
		}
	}
}

func FuzzCacheConfig(f *testing.F) {
	f.Add("host=h,port=1", "a,db=1")
	f.Add("cert=a,b,,=", "")
	f.Fuzz(func(t *testing.T, before, password string) {
		_ = new(cacheSettings).add(before)
		_ = new(cacheSettings).add("redis," + before)
		var c cacheSettings
		if err := c.add("redis,db=1,password=" + password); (err != nil) != c.mistaken || err == nil && c.redis.Password != password || c.redis.DB != 1 {
			t.Errorf("got %+v and %v", c.redis, err)
		}
	})
}
