package cli

import (
	"log/slog"
	"net"
	"os"
	"time"

	"neso/internal/server"
)

// notifyVariable names the socket on which systemd waits to hear that a service is ready.
const notifyVariable = "NOTIFY_SOCKET"

// readyNotifier returns what tells systemd that the models are loaded and the ports open,
// or nil if nothing waits for that. Workers are left no way to speak for the server.
func readyNotifier(log *slog.Logger) func(map[server.Protocol]net.Addr) {
	socket := os.Getenv(notifyVariable)
	if socket == "" {
		return nil
	}
	_ = os.Unsetenv(notifyVariable)
	return func(map[server.Protocol]net.Addr) {
		if err := notify(socket, "READY=1"); err != nil {
			log.Warn("cannot tell the service manager that the server is ready", "variable", notifyVariable, "error", err)
		}
	}
}

func notify(socket, state string) error {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
	_, err = conn.Write([]byte(state))
	return err
}
