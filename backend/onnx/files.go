package onnx

import (
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// loadFile makes a session of a model's file, as adapted for serving.
func loadFile(path string, options ort.Options, log *zap.Logger) (*ort.Session, error) {
	path, remove := snapshot(path, log)
	defer remove()
	adapted, _ := signature.Adapted(path) // Any error is the runtime's to report.
	if adapted == nil {
		return ort.NewSession(path, options)
	}
	options.Entries["session.model_external_initializers_file_folder_path"] = filepath.Dir(path)
	return ort.NewSessionOf(adapted, options)
}

// checksum covers a model's file and its external weights.
func checksum(path string) (uint32, error) {
	paths, sum := []string{path}, crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if file, err := signature.Read(path); err == nil {
		for _, name := range file.ExternalFiles {
			paths = append(paths, filepath.Join(filepath.Dir(path), name))
		}
	}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return 0, err
		}
		_, err = io.Copy(sum, file)
		if err := errors.Join(err, file.Close()); err != nil {
			return 0, err
		}
	}
	return sum.Sum32(), nil
}

// snapshot returns the path to load a model from, and what to call after loading. ONNX Runtime maps
// external weights into memory, where overwriting their file would change answers or kill the
// process, so such a model is loaded from a private copy.
func snapshot(path string, log *zap.Logger) (source string, remove func()) {
	file, err := signature.Read(path)
	if err != nil || len(file.ExternalFiles) == 0 {
		return path, func() {} // Any error is the runtime's to report.
	}
	dir, err := os.MkdirTemp("", "nerite-onnx-")
	remove = func() { _ = os.RemoveAll(dir) }
	for _, name := range append(file.ExternalFiles, filepath.Base(path)) {
		if err == nil {
			err = copyFile(filepath.Join(dir, name), filepath.Join(filepath.Dir(path), name))
		}
	}
	if err != nil {
		remove()
		log.Warn("the model's external weights are used in place, and must not be overwritten while it is served; "+
			"set TMPDIR to a folder with room for a copy", zap.Error(err))
		return path, func() {}
	}
	return filepath.Join(dir, filepath.Base(path)), remove
}

func copyFile(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
