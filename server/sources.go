package server

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/nerite-server/nerite/internal/s3"
	"github.com/nerite-server/nerite/repository"
)

func openSources(addresses []string, cacheDir string) ([]repository.Source, error) {
	if len(addresses) == 0 {
		return nil, errors.New("there is no model repository; name one with --model-repository")
	}
	sources := make([]repository.Source, len(addresses))
	for i, address := range addresses {
		var err error
		switch scheme, _, remote := strings.Cut(address, "://"); {
		case !remote:
			address, err = filepath.Abs(address)
			sources[i] = repository.Folder(address)
		case scheme == "s3":
			sources[i], err = s3.Open(address, cacheDir)
		default:
			err = fmt.Errorf("%s:// is not supported; use a folder or s3://, which also reaches S3-compatible stores", scheme)
		}
		if err != nil {
			return nil, fmt.Errorf("the model repository %s: %w", address, err)
		}
	}
	return sources, nil
}
