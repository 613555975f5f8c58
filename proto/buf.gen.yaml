version: v2
plugins:
  - local: protoc-gen-go
    out: inference
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: inference
    opt: paths=source_relative
