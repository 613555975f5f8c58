package image

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	_ "image/jpeg" // Each of these registers its format.
	_ "image/png"

	"github.com/bep/imagemeta"
	_ "golang.org/x/image/webp" // So does this.
)

// maxSide bounds the memory for resizing a long, thin picture, which its pixel count does not.
const maxSide = 1 << 15

var formats = map[string]imagemeta.ImageFormat{"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "webp": imagemeta.WebP}

// A picture is a file of which only the header has been read.
type picture struct {
	file   []byte
	format string
	// size is as the pixels are stored, before the orientation is applied.
	size        image.Point
	colors      color.Model
	orientation orientation
}

func openPicture(file []byte, maxPixels int) (*picture, error) {
	header, format, err := image.DecodeConfig(bytes.NewReader(file))
	size := image.Pt(header.Width, header.Height)
	switch _, known := formats[format]; {
	case len(file) == 0:
		return nil, invalid("it is empty; expected a JPEG, PNG or WebP file")
	case !known:
		return nil, invalid("it starts with %q; expected a JPEG, PNG or WebP file", file[:min(len(file), 12)])
	case err != nil:
		return nil, invalid("it is not a readable %s file: %v", format, err)
	case min(size.X, size.Y) < 1 || max(size.X, size.Y) > maxSide || size.X*size.Y > maxPixels:
		return nil, invalid("it has %d by %d pixels; expected 1 to %d pixels (the parameter max_pixels), and at most %d a side",
			size.X, size.Y, maxPixels, maxSide)
	}
	return &picture{file, format, size, header.ColorModel, readOrientation(file, formats[format])}, nil
}

// decodingBytes is the most memory that decode takes.
func (p *picture) decodingBytes() int64 {
	const flattened, progressiveMarker = 4, "\xff\xc2"
	perPixel := int64(8) // An interlaced PNG and a lossless WebP are held twice, at four bytes a pixel.
	switch {
	case p.colors == color.RGBA64Model || p.colors == color.NRGBA64Model || p.colors == color.Gray16Model:
		perPixel = 16
	case p.format == "jpeg":
		if p.colors == color.YCbCrModel || p.colors == color.GrayModel {
			perPixel = 3
		}
		if bytes.Contains(p.file, []byte(progressiveMarker)) {
			perPixel += 16 // Up to four channels of coefficients are kept until the last scan.
		}
	}
	const block = 32 // Decoders round each side up to whole blocks.
	return (perPixel + flattened) * int64(p.size.X+block) * int64(p.size.Y+block)
}

// decode returns the pixels as RGB, with white behind any that are transparent.
func (p *picture) decode() (*image.RGBA, error) {
	decoded, _, err := image.Decode(bytes.NewReader(p.file))
	if err != nil {
		return nil, invalid("it is not a readable %s file: %v", p.format, err)
	}
	if p.format == "webp" {
		expandRange(decoded)
	}
	flat := image.NewRGBA(decoded.Bounds())
	draw.Draw(flat, flat.Rect, image.White, image.Point{}, draw.Src)
	draw.Draw(flat, flat.Rect, decoded, flat.Rect.Min, draw.Over)
	return flat, nil
}

// expandRange mends the colours of a lossy WebP. Its samples have the range of video, but the
// decoder returns them in a type that stands for JPEG's full range.
func expandRange(decoded image.Image) {
	planes, ok := decoded.(*image.YCbCr)
	if withAlpha, has := decoded.(*image.NYCbCrA); has {
		planes, ok = &withAlpha.YCbCr, true
	}
	if !ok {
		return
	}
	expand := func(plane []uint8, from, to, span float32) {
		for i, sample := range plane {
			plane[i] = uint8(max(0, min(255, (float32(sample)-from)*255/span+to+0.5)))
		}
	}
	expand(planes.Y, 16, 0, 219)
	expand(planes.Cb, 128, 128, 224)
	expand(planes.Cr, 128, 128, 224)
}

// An orientation leads from the upright picture to the stored one: first mirror, then swap the axes.
type orientation struct{ mirrorX, mirrorY, swap bool }

// orientations are indexed by EXIF's value.
var orientations = map[uint16]orientation{
	2: {true, false, false}, 3: {true, true, false}, 4: {false, true, false},
	5: {false, false, true}, 6: {true, false, true}, 7: {true, true, true}, 8: {false, true, true},
}

func readOrientation(file []byte, format imagemeta.ImageFormat) (found orientation) {
	// As in a viewer, a picture whose metadata is damaged is taken as it is stored.
	_, _ = imagemeta.Decode(imagemeta.Options{
		R: bytes.NewReader(file), ImageFormat: format, Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			switch value := tag.Value.(type) {
			case uint16:
				found = orientations[value]
			case uint32:
				found = orientations[uint16(value)]
			}
			return imagemeta.ErrStopWalking
		},
	})
	return found
}

// turn converts a size between the upright and the stored picture, in either direction.
func (o orientation) turn(size image.Point) image.Point {
	if o.swap {
		return image.Pt(size.Y, size.X)
	}
	return size
}

// stored returns where a rectangle on an upright canvas lies when that canvas is turned as the picture is stored.
func (o orientation) stored(r image.Rectangle, canvas image.Point) image.Rectangle {
	if o.mirrorX {
		r.Min.X, r.Max.X = canvas.X-r.Max.X, canvas.X-r.Min.X
	}
	if o.mirrorY {
		r.Min.Y, r.Max.Y = canvas.Y-r.Max.Y, canvas.Y-r.Min.Y
	}
	return image.Rectangle{Min: o.turn(r.Min), Max: o.turn(r.Max)}
}
