package client

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"neso/internal/pb"
)

var update = flag.Bool("update", false, "write schema.binpb")

func TestSchemaIsThatOfTheServer(t *testing.T) {
	want, err := proto.MarshalOptions{Deterministic: true}.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{
		protodesc.ToFileDescriptorProto(pb.File_model_config_proto), protodesc.ToFileDescriptorProto(pb.File_grpc_service_proto),
	}})
	if err == nil && *update {
		err = os.WriteFile("schema.binpb", want, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if !*update && !bytes.Equal(schemaFiles, want) {
		t.Error("schema.binpb is out of date; run make generate")
	}
}

func TestImportsNothingOfTheServer(t *testing.T) {
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{with .Module}}{{if .Main}}{{$.ImportPath}}{{end}}{{end}}`, ".").Output()
	if got := strings.TrimSpace(string(listed)); err != nil || got != "neso/client" {
		t.Errorf("its packages from this module are %q (%v), want only itself", got, err)
	}
}
