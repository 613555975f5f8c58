package httpapi

import (
	"maps"
	"net/http"
	"slices"

	pb "github.com/nerite-server/nerite/proto/inference"
)

type region struct {
	Name     string  `json:"name"`
	Key      string  `json:"key"`
	Offset   uint64  `json:"offset"`
	ByteSize *uint64 `json:"byte_size"`
}

func (a *api) regionStatus(w http.ResponseWriter, r *http.Request) error {
	out, err := a.SystemSharedMemoryStatus(r.Context(), &pb.SystemSharedMemoryStatusRequest{Name: r.PathValue("region")})
	regions := []region{}
	for _, name := range slices.Sorted(maps.Keys(out.GetRegions())) {
		status := out.GetRegions()[name]
		regions = append(regions, region{name, status.Key, status.Offset, &status.ByteSize})
	}
	return writeJSON(w, regions, err)
}

func (a *api) registerRegion(w http.ResponseWriter, r *http.Request) error {
	var in region
	if err := a.readJSON(w, r, &in); err != nil {
		return err
	}
	if in.ByteSize == nil {
		return invalid("Shared memory register request has no 'byte_size' field; expected key, offset and byte_size")
	}
	_, err := a.SystemSharedMemoryRegister(r.Context(), &pb.SystemSharedMemoryRegisterRequest{
		Name: r.PathValue("region"), Key: in.Key, Offset: in.Offset, ByteSize: *in.ByteSize,
	})
	return err
}

func (a *api) unregisterRegion(_ http.ResponseWriter, r *http.Request) error {
	_, err := a.SystemSharedMemoryUnregister(r.Context(), &pb.SystemSharedMemoryUnregisterRequest{Name: r.PathValue("region")})
	return err
}

func (a *api) cudaStatus(w http.ResponseWriter, r *http.Request) error {
	_, err := a.CudaSharedMemoryStatus(r.Context(), &pb.CudaSharedMemoryStatusRequest{Name: r.PathValue("region")})
	return writeJSON(w, []region{}, err)
}

func (a *api) registerCuda(_ http.ResponseWriter, r *http.Request) error {
	_, err := a.CudaSharedMemoryRegister(r.Context(), nil)
	return err
}

func (a *api) unregisterCuda(_ http.ResponseWriter, r *http.Request) error {
	_, err := a.CudaSharedMemoryUnregister(r.Context(), nil)
	return err
}
