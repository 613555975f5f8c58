package optimize

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/proto/inference"
)

// madeFile is the name that candidates.py gives to every model.
const madeFile = "model.onnx"

// A source is the highest version of a model.
type source struct {
	model    string // The model's folder, as an absolute path.
	version  int
	fileName string
}

func (s source) folder() string { return filepath.Join(s.model, strconv.Itoa(s.version)) }
func (s source) file() string   { return filepath.Join(s.folder(), s.fileName) }

func findSource(folder string, config *inference.ModelConfig) (s source, err error) {
	if config.GetBackend() != "onnxruntime" {
		return s, fmt.Errorf("%s is a model of the %s backend; expected an ONNX model", folder, cmp.Or(config.GetBackend(), config.GetPlatform()))
	}
	if s.model, err = filepath.Abs(folder); err != nil {
		return s, err
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name()) // Others are not versions.
		s.version = max(s.version, number)
	}
	s.fileName = cmp.Or(config.GetDefaultModelFilename(), madeFile)
	if info, statErr := os.Stat(s.file()); err == nil && (statErr != nil || info.IsDir()) {
		err = fmt.Errorf("%s is not a file; expected the model's ONNX file there", s.file())
	}
	return s, err
}

// assemble fills a version folder with a candidate's files, and the source's others, such as its
// tokenizer. The source's weights are left out, where they lie in files named after the model.
func (s source) assemble(target, candidate string, place func(from, to string) error) error {
	made, err := os.ReadDir(candidate)
	others, otherErr := os.ReadDir(s.folder())
	if err := errors.Join(err, otherErr, os.MkdirAll(target, 0o777)); err != nil {
		return err
	}
	for _, entry := range made {
		name := entry.Name()
		if name == madeFile {
			name = s.fileName
		}
		err = errors.Join(err, place(filepath.Join(candidate, entry.Name()), filepath.Join(target, name)))
	}
	for _, entry := range others {
		// The record of an export describes the file that is being replaced.
		if name := entry.Name(); !strings.HasPrefix(name, s.fileName) && name != "nerite-export.json" {
			err = errors.Join(err, place(filepath.Join(s.folder(), name), filepath.Join(target, name)))
		}
	}
	return err
}

// writeNext adds a candidate as the next version, in one step as far as a server can see.
func (s source) writeNext(candidate string) (string, error) {
	stage, err := os.MkdirTemp(s.model, ".optimize-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(stage)
	whole, next := filepath.Join(stage, "version"), filepath.Join(s.model, strconv.Itoa(s.version+1))
	if err := s.assemble(whole, candidate, copyPath); err != nil {
		return "", err
	}
	if err := os.Rename(whole, next); err != nil {
		return "", err
	}
	return next, nil
}

// copyPath follows links, so that the new version stands alone.
func copyPath(from, to string) error {
	if info, err := os.Stat(from); err == nil && info.IsDir() {
		return os.CopyFS(to, os.DirFS(from))
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
