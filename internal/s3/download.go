package s3

import (
	"cmp"
	"context"
	"io"
	"os"

	"github.com/minio/minio-go/v7"
)

// download completes the file at target. It goes on after a break for as long as each try brings
// something, and leaves what has arrived for the next fetch.
func (s *Source) download(ctx context.Context, object minio.ObjectInfo, target string) (err error) {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	have, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for have < object.Size {
		n, err := s.receive(ctx, object, have, file)
		if have += n; n == 0 || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err(), io.ErrUnexpectedEOF)
		}
	}
	return file.Sync()
}

// receive makes one request for an object from a byte on, and returns how many bytes it wrote.
func (s *Source) receive(ctx context.Context, object minio.ObjectInfo, from int64, file io.Writer) (int64, error) {
	var options minio.GetObjectOptions
	err := options.SetMatchETag(object.ETag) // So that the pieces are of one and the same object.
	if err == nil && from > 0 {
		err = options.SetRange(from, 0)
	}
	if err != nil {
		return 0, err
	}
	w := s.watch(ctx)
	defer w.stop()
	body, _, header, err := minio.Core{Client: s.client}.GetObject(w.ctx, s.where.bucket, object.Key, options)
	if err != nil {
		return 0, w.explain(err)
	}
	defer body.Close()
	if header.Get("Content-Range") == "" { // The store has no ranges, so what is here already comes again.
		if _, err := io.CopyN(w, body, from); err != nil {
			return 0, w.explain(err)
		}
	}
	n, err := io.Copy(io.MultiWriter(file, w), body)
	return n, w.explain(err)
}
