package grpcapi

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"neso/internal/access"
	"neso/internal/access/accesstest"
	"neso/internal/pb"
)

func withKey(ctx context.Context, right string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+accesstest.Key(right))
}

// rightsFor restates the manual's table, by a method's words and not by the declarations.
func rightsFor(method string) []string {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(method, part) })
	}
	switch {
	case has("Health/", "Live", "Ready"):
		return []string{"", "infer", "read", "control"}
	case has("ModelInfer", "StreamInfer", "SharedMemory"):
		return []string{"infer"}
	case has("Index", "Config", "Setting"):
		return []string{"read", "control"}
	case has("Metadata", "Statistics", "Reflection"):
		return []string{"read"}
	default:
		return []string{"control"}
	}
}

func TestEveryMethodDemandsItsRightBeforeAnyMessage(t *testing.T) {
	r := start(t, &fakeEngine{}, Options{Access: access.NewGate(accesstest.Keys(t), access.Restrictions{})})
	for service, info := range r.server.main.GetServiceInfo() {
		for _, m := range info.Methods {
			method := "/" + service + "/" + m.Name
			if actionOf(method) == access.Undeclared {
				t.Errorf("%s is not in actionOf", method)
			}
			for _, right := range []string{"", "infer", "read", "control"} {
				rpc, err := r.conn.NewStream(withKey(r.ctx, right), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
				check(t, err)
				want := codes.PermissionDenied
				if right == "" {
					want = codes.Unauthenticated
				}
				allowed := slices.Contains(rightsFor(method), right)
				if allowed {
					check(t, rpc.CloseSend()) // so that its handler ends for want of a message
				}
				got := status.Code(rpc.RecvMsg(&emptypb.Empty{}))
				if denied := got == codes.Unauthenticated || got == codes.PermissionDenied; denied == allowed || denied && got != want {
					t.Errorf("%s with the right %q: got %v", method, right, got)
				}
			}
		}
	}
	wantStatus(t, r.conn.Invoke(withKey(r.ctx, "control"), "/no.Such/Method", &emptypb.Empty{}, &emptypb.Empty{}), codes.Unimplemented, "does not offer")
}

func TestChangingASettingNeedsControl(t *testing.T) {
	r := start(t, &fakeEngine{}, Options{Access: access.NewGate(accesstest.Keys(t), access.Restrictions{})})
	trace := &pb.TraceSettingRequest{Settings: map[string]*pb.TraceSettingRequest_SettingValue{"no_such": {}}}
	log := &pb.LogSettingsRequest{Settings: map[string]*pb.LogSettingsRequest_SettingValue{"no_such": {}}}
	for right, denied := range map[string]bool{"read": true, "control": false} {
		ctx := withKey(r.ctx, right)
		for _, err := range []error{errorOf(r.TraceSetting(ctx, trace)), errorOf(r.LogSettings(ctx, log))} {
			if (status.Code(err) == codes.PermissionDenied) != denied {
				t.Errorf("with the right %q: got %v", right, err)
			}
		}
	}
}

func TestRevokingAKeyEndsItsStream(t *testing.T) {
	file := filepath.Join(t.TempDir(), "keys")
	check(t, os.WriteFile(file, []byte(accesstest.Key("infer")+" infer"), 0o600))
	keys, err := access.OpenKeys(file, "", slog.New(slog.DiscardHandler))
	check(t, err)
	go keys.Watch(t.Context())
	r := start(t, &fakeEngine{}, Options{Access: access.NewGate(keys, access.Restrictions{})})
	rpc, err := r.ModelStreamInfer(withKey(r.ctx, "infer"))
	check(t, err)
	ask := func() error {
		check(t, rpc.Send(request(t, `model_name: "m" inputs {name: "x" datatype: "NONE"}`)))
		return errorOf(rpc.Recv())
	}
	check(t, ask()) // a request's own error comes as a message

	check(t, os.WriteFile(file, nil, 0))
	eventually(t, "the key is revoked", func() bool { return keys.Len() == 0 })
	wantStatus(t, ask(), codes.Unauthenticated, "API key")
}
