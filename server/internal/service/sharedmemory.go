package service

import (
	"context"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/shm"
)

const (
	regionParameter = "shared_memory_region"
	offsetParameter = "shared_memory_offset"
	sizeParameter   = "shared_memory_byte_size"
)

// SystemSharedMemoryStatus lists one region or all.
func (s *Service) SystemSharedMemoryStatus(_ context.Context, in *pb.SystemSharedMemoryStatusRequest) (*pb.SystemSharedMemoryStatusResponse, error) {
	infos, err := s.regions.Status(in.GetName())
	out := &pb.SystemSharedMemoryStatusResponse{Regions: map[string]*pb.SystemSharedMemoryStatusResponse_RegionStatus{}}
	for _, info := range infos {
		out.Regions[info.Name] = &pb.SystemSharedMemoryStatusResponse_RegionStatus{Name: info.Name, Key: info.Key, Offset: info.Offset, ByteSize: info.Size}
	}
	return out, err
}

// SystemSharedMemoryRegister opens a region.
func (s *Service) SystemSharedMemoryRegister(_ context.Context, in *pb.SystemSharedMemoryRegisterRequest) (*pb.SystemSharedMemoryRegisterResponse, error) {
	if err := s.checkSharedMemory(); err != nil {
		return nil, err
	}
	info := shm.Info{Name: in.GetName(), Key: in.GetKey(), Offset: in.GetOffset(), Size: in.GetByteSize()}
	return &pb.SystemSharedMemoryRegisterResponse{}, s.regions.Register(info)
}

// SystemSharedMemoryUnregister forgets one region or all.
func (s *Service) SystemSharedMemoryUnregister(_ context.Context, in *pb.SystemSharedMemoryUnregisterRequest) (*pb.SystemSharedMemoryUnregisterResponse, error) {
	s.regions.Unregister(in.GetName())
	return &pb.SystemSharedMemoryUnregisterResponse{}, nil
}

// CudaSharedMemoryStatus finds no region, since none can be registered.
func (s *Service) CudaSharedMemoryStatus(_ context.Context, in *pb.CudaSharedMemoryStatusRequest) (*pb.CudaSharedMemoryStatusResponse, error) {
	if in.GetName() != "" {
		return nil, backend.Errorf(backend.NotFound, "Unable to find cuda shared memory region: '%s'", in.GetName())
	}
	return &pb.CudaSharedMemoryStatusResponse{}, nil
}

// CudaSharedMemoryRegister is refused.
func (s *Service) CudaSharedMemoryRegister(context.Context, *pb.CudaSharedMemoryRegisterRequest) (*pb.CudaSharedMemoryRegisterResponse, error) {
	return nil, backend.Errorf(backend.Unsupported, "CUDA shared memory is not supported; use system shared memory, or send tensors in the request")
}

// CudaSharedMemoryUnregister succeeds, because clients call it to start from a clean slate.
func (s *Service) CudaSharedMemoryUnregister(context.Context, *pb.CudaSharedMemoryUnregisterRequest) (*pb.CudaSharedMemoryUnregisterResponse, error) {
	return &pb.CudaSharedMemoryUnregisterResponse{}, nil
}

// InSharedMemory reports whether a tensor's parameters place it in a region.
func InSharedMemory(parameters backend.Parameters) bool {
	_, ok := parameters[regionParameter]
	return ok
}

func (s *Service) window(tensor string, parameters backend.Parameters) (shm.Window, error) {
	if err := s.checkSharedMemory(); err != nil {
		return shm.Window{}, err
	}
	region, named := parameters[regionParameter].(string)
	size, sized := unsigned(parameters[sizeParameter])
	offset, placed := unsigned(parameters[offsetParameter])
	if !named || !sized || !placed && parameters[offsetParameter] != nil {
		return shm.Window{}, invalid("tensor '%s' needs a name in %s, and numbers from 0 in %s and, if given, %s",
			tensor, regionParameter, sizeParameter, offsetParameter)
	}
	return s.regions.Open(region, offset, size)
}

// readInput fills a tensor from its region.
func (s *Service) readInput(c *Call, t *backend.Tensor) error {
	if len(t.Data) > 0 {
		return invalid("input '%s' has both data and a shared memory region; expected one of them", t.Name)
	}
	window, err := s.window(t.Name, t.Parameters)
	if err != nil {
		return err
	}
	defer window.Close()
	if int64(window.Size) > s.Limits.DecompressedBytes {
		return backend.Errorf(backend.TooLarge, "input '%s' has %d bytes in shared memory, which is past --max-decompressed-bytes=%d",
			t.Name, window.Size, s.Limits.DecompressedBytes)
	}
	if c.Permit != nil {
		if err := c.Permit.Admit(int64(window.Size), 0); err != nil {
			return err
		}
	}
	buffer, err := window.Read()
	if err != nil {
		return err
	}
	t.Buffer.Release()
	t.Buffer, t.Data = buffer, buffer.Bytes()
	for _, key := range []string{regionParameter, offsetParameter, sizeParameter} {
		delete(t.Parameters, key)
	}
	return nil
}

// writeOutputs moves the outputs that have a window there, all or none.
func (c *Call) writeOutputs(outputs []backend.Tensor) error {
	for _, t := range outputs {
		if window, ok := c.windows[t.Name]; ok && len(t.Data) > window.Size {
			return invalid("shared memory size specified with the request for output '%s' (%d bytes) should be at least %d bytes to hold the results",
				t.Name, window.Size, len(t.Data))
		}
	}
	for i, t := range outputs {
		window, ok := c.windows[t.Name]
		if !ok {
			continue
		}
		if err := window.Write(t.Data); err != nil {
			return err
		}
		// Triton's C++ client takes any output with parameters for a binary one.
		outputs[i].Data, outputs[i].Parameters = nil, nil
	}
	return nil
}

// IsPlaced reports whether an output goes to shared memory and not into the response.
func (c *Call) IsPlaced(output string) bool {
	_, ok := c.windows[output]
	return ok
}

// CloseSharedMemory unregisters every region.
func (s *Service) CloseSharedMemory() { s.regions.Unregister("") }
