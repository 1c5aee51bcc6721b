package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"neso/client"
	"neso/internal/cli/tensorio"
	"neso/internal/infer"
	"neso/internal/perf/inputs"
)

func (p *program) inferCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "infer MODEL [INPUT...]",
		Short: "Call a model of a running server",
		Long: `Send one request to a model, and print its outputs as they come. An INPUT is NAME=VALUE,
NAME:=JSON or NAME@FILE, where the file - is standard input. Types and shapes come from the model.`,
		Example: `  neso infer colors rgb=250,150,20
  neso infer classifier image@photo.npy --output scores --classes 5
  neso infer writer "Once upon a time" stream=true --output text_output --raw
  echo '{"rgb": [[250, 150, 20], [10, 20, 120]]}' | neso infer colors --input - --json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("expected a model's name and its inputs; see 'neso infer --help'")
			}
			return nil
		},
	}
	s := &inferSettings{}
	s.flags = p.addFlags(cmd, s.flagGroups(), nil)
	s.flags.footer = "NESO_URL stands for --url, and NESO_API_KEY for --api-key. No other variable is read."
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s.request.Model = args[0]
		err := s.read(os.Getenv)
		if err == nil {
			err = s.run(cmd.Context(), args[1:], cmd.InOrStdin(), os.Stdout)
		}
		if err != nil {
			return errors.New(printable(s.explain(cmd.Context(), err)))
		}
		return nil
	}
	return cmd
}

func (s *inferSettings) run(ctx context.Context, arguments []string, stdin io.Reader, stdout *os.File) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.Close()
	metadata, config, err := s.describeModel(ctx, c)
	if err != nil {
		return err
	}
	if err := s.complete(metadata, config, arguments, interruptible{ctx, stdin}); err != nil {
		return fmt.Errorf("model %s: %w", infer.Quote(s.request.Model), err)
	}
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	out := &inferOutput{settings: s, to: stdout, terminal: term.IsTerminal(int(stdout.Fd())), numbered: config.Decoupled}
	if !config.Decoupled {
		response, err := c.Infer(ctx, &s.request)
		if err != nil {
			return err
		}
		return out.finish(out.add(response))
	}
	for response, err := range c.InferStream(ctx, &s.request) {
		if err == nil {
			err = out.add(response)
		}
		if err != nil {
			return out.finish(err)
		}
	}
	return out.finish(nil)
}

func (s *inferSettings) connect() (*client.Client, error) {
	address := *s.server.url
	if s.server.protocol == "grpc" {
		address.Scheme = strings.Replace(address.Scheme, "http", "grpc", 1)
	}
	return client.New(address.String(), &client.Options{APIKey: s.key, Header: s.server.headers, TLS: s.server.tls, MaxResponseSize: math.MaxInt32})
}

func (s *inferSettings) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("no answer within %v; raise --timeout", s.timeout))
}

func (s *inferSettings) describeModel(ctx context.Context, c *client.Client) (*client.ModelMetadata, *client.ModelConfig, error) {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	metadata, err := c.ModelMetadata(ctx, s.request.Model, s.request.Version)
	if err != nil {
		return nil, nil, err
	}
	config, err := c.ModelConfig(ctx, s.request.Model, s.request.Version)
	return metadata, config, err
}

// complete gives the request its inputs, and checks the flags against the model.
func (s *inferSettings) complete(metadata *client.ModelMetadata, config *client.ModelConfig, arguments []string, stdin io.Reader) error {
	r := &s.request
	switch {
	case s.raw && len(r.Outputs) != 1 && (len(r.Outputs) > 1 || len(metadata.Outputs) != 1):
		var names []string
		for _, output := range metadata.Outputs {
			names = append(names, output.Name)
		}
		return fmt.Errorf("--raw prints one output; choose it with --output, from %s", strings.Join(names, ", "))
	case config.Stateful && r.Sequence == client.Sequence{}:
		return errors.New("it keeps state, so a request needs --sequence-id, and the first also --sequence-start")
	}
	shapes, err := inputs.ParseShapes(s.shapes)
	if err != nil {
		return err
	}
	in := tensorio.Inputs{Declared: metadata.Inputs, Optional: config.OptionalInputs, Shapes: shapes, Stdin: stdin}
	for _, path := range s.files {
		if err := in.AddFile(path); err != nil {
			return err
		}
	}
	for _, argument := range arguments {
		if err := in.AddArgument(argument); err != nil {
			return err
		}
	}
	r.Inputs, err = in.Tensors()
	return err
}

// explain adds the fixes that are flags.
func (s *inferSettings) explain(ctx context.Context, err error) string {
	switch {
	case ctx.Err() != nil:
		return "interrupted"
	case errors.Is(err, client.ErrUnauthenticated):
		return s.server.String() + " needs a valid API key; put one in " + clientKeyVariable
	case errors.Is(err, client.ErrForbidden):
		return err.Error() + "\nneso infer needs a key with the rights infer and read"
	case errors.Is(err, client.ErrConnection) && s.server.tls != nil:
		return err.Error() + "\n--url names the server, and the --ssl flags the certificates"
	case errors.Is(err, client.ErrConnection):
		return err.Error() + "\nstart one with 'neso serve', or name yours with --url"
	default:
		return err.Error()
	}
}
