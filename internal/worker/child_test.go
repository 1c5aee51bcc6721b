package worker

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// The test binary is its own worker, and its own server for the test that kills one.
const roleVariable = "WORKER_TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "worker":
		if err := Serve(newTestChild); err != nil {
			fmt.Println(err)
		}
	case "server":
		serveUntilKilled()
	default:
		goleak.VerifyTestMain(m)
	}
}

func self(role string) *exec.Cmd {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

// newTestChild does what each request's id says.
func newTestChild(l *Link) Child {
	var streamed atomic.Int64
	return Child{
		Methods: Methods{
			"close":    Handle(func(context.Context, any) (any, error) { return fmt.Println("finalized") }),
			"streamed": Handle(func(context.Context, any) (any, error) { return streamed.Load(), nil }),
			"exit": Handle(func(context.Context, any) (any, error) {
				fmt.Println("no such module")
				os.Exit(3)
				return nil, nil
			}),
			"kill": Handle(func(context.Context, any) (any, error) {
				_ = unix.Kill(os.Getpid(), unix.SIGKILL)
				select {}
			}),
			"spawn": Handle(func(context.Context, any) (any, error) {
				sleeper := exec.Command("sleep", "600")
				err := sleeper.Start()
				return []int{os.Getpid(), sleeper.Process.Pid}, err
			}),
		},
		Execute: func(_ int, b *infer.Batch) {
			for _, r := range b.Requests {
				switch r.ID {
				case "crash":
					fmt.Fprintln(os.Stderr, "about to crash")
					_ = unix.Kill(os.Getpid(), unix.SIGKILL)
					select {}
				case "hang":
					time.Sleep(time.Hour)
				case "garbage":
					l.socket.send([]byte("print went to the wrong descriptor"), nil)
				case "short":
					r.Answer([]tensor.Tensor{{Name: "y", Type: tensor.FP32, Shape: tensor.Shape{9}}})
				case "wait":
					_ = l.Notify("waiting", nil)
					<-r.Context.Done()
					r.Fail(r.Context.Err())
				case "stream":
					go func() {
						for i := range 100 {
							r.Sink.Send(infer.Response{Parameters: infer.Parameters{{Key: "n", Value: strconv.Itoa(i)}}})
							streamed.Add(1)
						}
						r.Answer(nil)
					}()
				default:
					echo(r)
				}
			}
		},
	}
}

func echo(r *infer.Request) {
	outputs := slices.DeleteFunc(slices.Clone(r.Inputs), func(t tensor.Tensor) bool { return !r.Wants(t.Name) })
	for i := range outputs {
		outputs[i].Retain()
	}
	parameters := r.Parameters
	if r.Sequence.ID != nil {
		parameters = append(parameters, infer.Parameter{Key: "sequence", Value: r.Sequence.ID})
	}
	r.Sink.Send(infer.Response{Outputs: outputs, Parameters: parameters, Final: true})
}

func serveUntilKilled() {
	w, err := Start(context.Background(), testOptions(os.Stderr))
	var pids []int
	if err == nil {
		err = w.Call(context.Background(), "spawn", nil, &pids)
	}
	fmt.Println(pids[0], pids[1], err)
	time.Sleep(time.Minute)
}
