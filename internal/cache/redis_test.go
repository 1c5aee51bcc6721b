package cache

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"neso/internal/access/accesstest"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// patience is for what must not time out on a loaded machine.
const patience = time.Minute

// A redisServer is a real one, on loopback. Tests command it through a socket of its own.
type redisServer struct {
	t       *testing.T
	process *os.Process
	admin   redis.Conn
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func startRedis(t *testing.T, flags ...string) *redisServer {
	if testing.Short() {
		t.Skip("it starts a Redis")
	}
	t.Parallel()
	// A test's own folder may be too long a path for a socket.
	dir, err := os.MkdirTemp("", "redis") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	cmd := exec.Command(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"),
		append([]string{"--port", "0", "--bind", "127.0.0.1", "--unixsocket", socket, "--dir", dir, "--save", "", "--loglevel", "warning"}, flags...)...)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; run make test-go, or name a redis-server with REDIS_SERVER", err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s := &redisServer{t: t, process: cmd.Process}
	eventually(t, "Redis", func() bool {
		s.admin, err = redis.Dial("unix", socket)
		return err == nil
	})
	t.Cleanup(func() { _ = s.admin.Close() })
	return s
}

// listen gives Redis a free port, which it cannot choose itself.
func (s *redisServer) listen(setting string) RedisOptions {
	var port int
	eventually(s.t, "a free port", func() bool {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			s.t.Fatal(err)
		}
		port = free.Addr().(*net.TCPAddr).Port
		_ = free.Close()
		_, err = s.admin.Do("CONFIG", "SET", setting, port)
		return err == nil
	})
	return RedisOptions{Host: "127.0.0.1", Port: port, ConnectTimeout: patience, SocketTimeout: patience, WaitTimeout: patience}
}

func (s *redisServer) do(command string, args ...any) any {
	s.t.Helper()
	reply, err := s.admin.Do(command, args...)
	if err != nil {
		s.t.Fatal(err)
	}
	return reply
}

func newRedisRig(t *testing.T, opts RedisOptions) *rig {
	g := newRig(t, Options{Redis: &opts}, nil)
	g.cache.redis.background.Wait()
	return g
}

// ask checks one request, and waits until its answer has been written.
func (g *rig) ask(text string, runs int64) {
	g.t.Helper()
	g.expect(text, runs, g.send(text))
	g.cache.redis.background.Wait()
}

func (g *rig) warnedOnce(of string) {
	g.t.Helper()
	if log := g.log.String(); strings.Count(log, "level=WARN") != 1 || !strings.Contains(log, of) {
		g.t.Errorf("want one warning of %q in the log:\n%s", of, log)
	}
}

func nameOf(text string) string {
	return keyOf("", Identity{}, &infer.Request{Inputs: []tensor.Tensor{bytesTensor("x", text)}}).name()
}

func TestServersShareEntriesThatExpire(t *testing.T) {
	s := startRedis(t)
	opts := s.listen("port")
	opts.DB, opts.TTL, opts.User, opts.Password = 3, time.Hour, "neso", "secret"
	s.do("ACL", "SETUSER", "neso", "on", ">secret", "~neso:*", "+get", "+set", "+select")
	first, second := newRedisRig(t, opts), newRedisRig(t, opts)
	large := strings.Repeat("large", 2<<20)
	first.expect("a; a; a", 1, first.send("a"), first.send("a"), first.send("a"))
	first.ask(large, 2)
	second.ask("a", 0)
	second.ask(large, 0)

	s.do("SELECT", 3)
	if left := s.do("TTL", nameOf("a")).(int64); left < 3000 || left > 3600 {
		t.Errorf("the entry has %d s left of an hour", left)
	}
	s.do("CLIENT", "KILL", "USER", "neso") // as a restart would
	first.ask("a", 2)
	if log := first.log.String() + second.log.String(); log != "" {
		t.Errorf("the log is %s", log)
	}
}

func TestADamagedOrForeignEntryIsReplaced(t *testing.T) {
	s := startRedis(t)
	g := newRedisRig(t, s.listen("port"))
	name := nameOf("a")
	g.ask("b", 1)
	for i, damage := range [][]any{
		{"HSET", name, "field", "value"},
		{"SET", name, "something else"},
		{"SETRANGE", name, headerSize + 4, "?"},
		{"RENAME", nameOf("b"), name},
	} {
		s.do(damage[0].(string), damage[1:]...)
		g.ask("a", int64(i+2))
		g.ask("a", int64(i+2))
	}
	g.warnedOnce("cannot be read")
}

func TestAFullRedisStillGivesHits(t *testing.T) {
	s := startRedis(t)
	g := newRedisRig(t, s.listen("port"))
	g.ask("a", 1)
	s.do("CONFIG", "SET", "maxmemory", 1)
	g.ask("b", 2)
	g.ask("b", 3)
	g.ask("a", 3)
	g.warnedOnce("OOM")
}

func TestARedisThatHangsIsLeftAloneUntilItAnswers(t *testing.T) {
	s := startRedis(t)
	opts := s.listen("port")
	newRedisRig(t, opts).ask("a", 1)
	if err := s.process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	eventually(t, "Redis to stop", func() bool {
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(s.process.Pid) + "/stat")
		return strings.Contains(string(stat), ") T ")
	})
	opts.SocketTimeout = 100 * time.Millisecond
	g := newRig(t, Options{Redis: &opts}, nil)
	for runs := range int64(5) {
		g.ask("a", runs+1)
	}
	if g.cache.redis.usable() {
		t.Error("requests still wait for Redis")
	}
	if err := s.process.Signal(syscall.SIGCONT); err != nil {
		t.Fatal(err)
	}
	eventually(t, "a hit", func() bool {
		runs := g.runs.Load()
		return <-g.send("a") == "a" && g.runs.Load() == runs
	})
	g.warnedOnce("i/o timeout")
	if !strings.Contains(g.log.String(), "answers again") {
		t.Errorf("the log is %s", g.log.String())
	}
}

func TestARefusedPasswordCostsHitsAndIsNotLogged(t *testing.T) {
	for says, flags := range map[string][]string{
		"WRONGPASS":       {"--user", "neso", "on", ">other"},
		"unknown command": {"--rename-command", "AUTH", ""}, // whose error repeats the arguments
	} {
		t.Run(says, func(t *testing.T) {
			opts := startRedis(t, flags...).listen("port")
			opts.User, opts.Password = "neso", strings.Repeat("secret", 50)
			g := newRedisRig(t, opts)
			g.warnedOnce(says)
			g.ask("a", 1)
			g.ask("a", 2)
			if g.warnedOnce(says); strings.Contains(g.log.String(), "secret") {
				t.Errorf("the log is %s", g.log.String())
			}
		})
	}
}

func TestRedisOverMutualTLS(t *testing.T) {
	identity := accesstest.NewIdentity(t, "redis")
	files := identity.Write(t, t.TempDir())
	opts := startRedis(t, "--tls-cert-file", files.Certificate, "--tls-key-file", files.Key, "--tls-ca-cert-file", files.ClientCA).listen("tls-port")
	opts.TLS = identity.Client()
	g := newRedisRig(t, opts)
	g.ask("a", 1)
	g.ask("a", 1)

	opts.TLS = accesstest.NewIdentity(t, "stranger").Client()
	g = newRedisRig(t, opts)
	g.ask("a", 1)
	g.warnedOnce("certificate")
}
