version: v2
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=neso
  - local: protoc-gen-go-grpc
    out: .
    opt: module=neso
