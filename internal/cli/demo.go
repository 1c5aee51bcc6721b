package cli

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"neso/internal/backend/onnx"
	"neso/internal/demo"
	"neso/internal/server"
)

func (p *program) demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Serve a built-in example",
		Long: `Serve a small ONNX model that names colours, and print a request to try.

It installs ONNX Runtime if need be, and takes the flags of 'neso serve'.`,
	}
	p.runsServer(cmd, map[string]string{"snapshots": "false"}, func(ctx context.Context, opts server.Options) error {
		// Here a failed install is the whole error, and not one model's reason.
		_, err := opts.Runtimes.Library(ctx, onnx.Definition.Runtime.Name)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		repository, err := os.MkdirTemp("", "neso-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(repository)
		if err := demo.Write(repository); err != nil {
			return err
		}
		opts.Engine.Models.Repositories = append(opts.Engine.Models.Repositories, repository)
		opts.Serving = func(addresses map[server.Protocol]net.Addr) {
			if address, ok := addresses[server.HTTP].(*net.TCPAddr); ok {
				fmt.Fprintf(cmd.OutOrStdout(), "\nThe model '%s' names the colour of an RGB value. Try it in another terminal:\n\n  %s\n\n",
					demo.Model, withCredentials(curlLine(address.AddrPort(), os.Getenv), opts.Security))
				if url := opts.ConsoleURL(addresses); url != "" {
					fmt.Fprintf(cmd.OutOrStdout(), "Or try it, and watch it, in the console: %s\n\n", url)
				}
				fmt.Fprintln(cmd.OutOrStdout(), "Press Ctrl-C to stop.")
			}
		}
		return server.Run(ctx, opts)
	})
	return cmd
}

func curlLine(address netip.AddrPort, getenv func(string) string) string {
	ip := address.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	curl := "curl"
	if getenv("http_proxy")+getenv("all_proxy")+getenv("ALL_PROXY") != "" {
		curl += " --noproxy '*'" // or curl would ask the proxy for its own loopback
	}
	return fmt.Sprintf("%s 'http://%s/v2/models/%s/infer' -d '%s'", curl, netip.AddrPortFrom(ip, address.Port()), demo.Model, demo.Request)
}

// withCredentials fits a curl line to a server that has TLS or keys.
func withCredentials(line string, security server.Security) string {
	if _, encrypted := security.TLS[server.HTTP]; encrypted {
		line = strings.Replace(line, "'http://", "'https://", 1)
	}
	if security.KeyFile != "" || security.Keys != "" {
		line += ` -H "Authorization: Bearer $` + clientKeyVariable + `"`
	}
	return line
}
