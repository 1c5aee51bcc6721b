package library

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"

	"neso/internal/backend/hostcalls"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/native/cuda"
	"neso/internal/native/triton"
	"neso/internal/observe"
	"neso/internal/tensor"
	"neso/internal/worker"
)

// A server is a triton.Server: it stands in, in the worker, for the one at the link's other end.
type server struct {
	*reporter
	link   *worker.Link
	log    *slog.Logger
	config *liveConfig
}

// call has no deadline: it ends with the link, and the API gives a backend no way to give it up.
func (s *server) call(method string, args, result any) error {
	return s.link.Call(context.Background(), method, args, result)
}

func (s *server) Logs(level slog.Level) bool { return s.log.Enabled(context.Background(), level) }

// Log keeps the backend's text out of msg, where scripts look for the server's own words.
func (s *server) Log(level slog.Level, file string, line int, message string) {
	s.log.Log(context.Background(), level, "model log", "message", message, "at", fmt.Sprintf("%s:%d", filepath.Base(file), line))
	s.keepPace()
}

func (s *server) Submit(r, parent *infer.Request) error { return s.link.Submit(r, parent) }

func (s *server) TraceContext(r *infer.Request) (string, bool) { return worker.TraceContext(r) }

func (s *server) Ask(q triton.Question) (answer triton.Answer, err error) {
	switch q.Topic {
	case triton.AskConfig:
		answer.Text = s.config.text()
	case triton.AskSetConfig:
		err = s.config.amend(q.Text)
	case triton.AskModelReady:
		err = s.call(hostcalls.IsModelReady, hostcalls.Model{Name: q.Model, Version: strconv.FormatInt(q.Version, 10)}, &answer.Yes)
	case triton.AskLoad:
		err = s.load(q)
	case triton.AskUnload:
		err = s.call(hostcalls.UnloadModel, hostcalls.Unload{Name: q.Model, Dependents: q.Number != 0}, nil)
	default:
		err = s.call(lookUpMethod, q, &answer)
	}
	return answer, err
}

func (s *server) load(q triton.Question) error {
	load := hostcalls.Load{Name: q.Model, Files: map[string][]byte{}}
	for _, p := range q.Parameters {
		switch text, isText := p.Value.(string); {
		case isText && p.Key == "config":
			load.Config = text
		case isText && strings.HasPrefix(p.Key, "file:"):
			load.Files[p.Key] = []byte(text)
		default:
			return infer.Invalidf("a load takes the string 'config' and the bytes 'file:VERSION/NAME', and no parameter %s", infer.Quote(p.Key))
		}
	}
	return s.call(hostcalls.LoadModel, load, nil)
}

func (s *server) DefineFamily(name, description, kind string) error {
	return s.call(hostcalls.DefineFamily, hostcalls.Family{Name: name, Description: description, Kind: observe.Kind(kind)}, nil)
}

func (s *server) DefineMetric(family string, labels map[string]string, buckets []float64) (metric int, err error) {
	err = s.call(hostcalls.DefineMetric, hostcalls.Metric{Family: family, Labels: labels, Buckets: buckets}, &metric)
	return metric, err
}

func (s *server) UpdateMetric(metric int, operation string, value float64) error {
	if s.link.Notify(hostcalls.UpdateMetric, hostcalls.Update{Metric: metric, Operation: operation, Value: value}) != nil {
		return infer.Invalidf("a metric takes only finite values, and not %v", value)
	}
	s.keepPace()
	return nil
}

func (s *server) ReadMetric(metric int) (value float64, err error) {
	err = s.call(hostcalls.ReadMetric, hostcalls.Update{Metric: metric}, &value)
	return value, err
}

func (s *server) DeleteMetric(metric int) {
	_ = s.link.Notify(hostcalls.DeleteMetric, metric) // any number encodes
}

func (s *server) DeleteFamily(name string) {
	_ = s.link.Notify(hostcalls.DeleteFamily, name) // as does any string
}

func (s *server) Allocate(card, size int) ([]byte, *tensor.Block, error) {
	device, err := gpu.ByOrdinal(card)
	if err != nil {
		return nil, nil, err
	}
	return gpu.Alloc(device, size)
}

func (s *server) Copy(to, from *tensor.Tensor) error {
	if !to.OnDevice() {
		return gpu.Read(to.Data, from)
	}
	device, err := gpu.Of(to)
	if err != nil {
		return err
	}
	return device.Copy(cuda.Copy{To: to.Data, From: from.Data, ToDevice: true, FromDevice: from.OnDevice()})
}
