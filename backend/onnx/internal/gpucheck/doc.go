// Package gpucheck is `make gpu-check`: tests that need an NVIDIA GPU, behind the build tag gpu. They
// are compiled into one program, which runs the server and the runtime that lie beside it.
package gpucheck
