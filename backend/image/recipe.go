package image

import (
	"image"
	"image/color"
	"math"

	"golang.org/x/image/draw"

	"github.com/nerite-server/nerite/internal/budget"
)

const defaultMaxPixels = 1 << 26

// A recipe says how a picture becomes a tensor. The picture is resized, centred on a canvas that
// cuts off or fills in what differs, and normalised.
type recipe struct {
	canvas image.Point
	// resized gives the size that an upright picture is resized to.
	resized func(size image.Point) image.Point
	filter  draw.Scaler
	// letterbox puts the odd pixel of the filling after the picture, as detectors expect.
	letterbox bool
	fill      uint8
	// A channel's value is (sample*scale - mean) / std. The mean and std are for red, green and blue.
	scale     float64
	mean, std [3]float64
	bgr, hwc  bool
	maxPixels int
}

func newRecipe() *recipe {
	return &recipe{filter: draw.BiLinear, scale: 1.0 / 255, std: [3]float64{1, 1, 1}, maxPixels: defaultMaxPixels}
}

var lanczos = &draw.Kernel{Support: 3, At: func(t float64) float64 {
	if t == 0 {
		return 1
	}
	return 3 * math.Sin(math.Pi*t) * math.Sin(math.Pi*t/3) / (math.Pi * math.Pi * t * t)
}}

// filters are indexed by Pillow's numbers, and filterNames has their names. Like Pillow's, they
// widen when a picture shrinks, so that every pixel counts.
var (
	filters     = []draw.Scaler{draw.NearestNeighbor, lanczos, draw.BiLinear, draw.CatmullRom}
	filterNames = []string{"nearest", "lanczos", "bilinear", "bicubic"}
)

func stretchTo(target image.Point) func(image.Point) image.Point {
	return func(image.Point) image.Point { return target }
}

// cover keeps the proportions, and makes a picture just large enough to cover the target.
func cover(target image.Point) func(image.Point) image.Point {
	return func(size image.Point) image.Point {
		if size.X*target.Y <= size.Y*target.X {
			return image.Pt(target.X, target.X*size.Y/size.X)
		}
		return image.Pt(target.Y*size.X/size.Y, target.Y)
	}
}

// fitInto keeps the proportions, and makes a picture just small enough to fit into the target.
func fitInto(target image.Point) func(image.Point) image.Point {
	return func(size image.Point) image.Point {
		ratio := min(float64(target.X)/float64(size.X), float64(target.Y)/float64(size.Y))
		side := func(length int) int { return max(1, int(math.RoundToEven(float64(length)*ratio))) }
		return image.Pt(side(size.X), side(size.Y))
	}
}

func (r *recipe) dims() []int64 {
	if r.hwc {
		return []int64{int64(r.canvas.Y), int64(r.canvas.X), 3}
	}
	return []int64{3, int64(r.canvas.Y), int64(r.canvas.X)}
}

// place returns where an upright picture lies on the canvas once it is resized.
func (r *recipe) place(size image.Point) image.Rectangle {
	resized := r.resized(size)
	spare := r.canvas.Sub(resized)
	if !r.letterbox {
		spare = spare.Add(image.Pt(1, 1)) // The centre crop of transformers rounds the other way.
	}
	return image.Rectangle{Max: resized}.Add(image.Pt(spare.X>>1, spare.Y>>1))
}

// convert writes a file's pixels to out. It returns the scale in x and in y, and the left and top,
// with which the upright picture was placed.
func (r *recipe) convert(file []byte, out []float32, permit *budget.Permit) (placement [4]float32, err error) {
	p, err := openPicture(file, r.maxPixels)
	if err != nil {
		return placement, err
	}
	upright := p.orientation.turn(p.size)
	at := r.place(upright)
	if at.Dx()*at.Dy() > defaultMaxPixels {
		return placement, invalid("it has %d by %d pixels, and is so narrow that resizing would make it %d by %d; expected at most %d pixels then",
			upright.X, upright.Y, at.Dx(), at.Dy(), defaultMaxPixels)
	}
	// The picture is resized as it is stored, so that only the small result has to be turned.
	stored := p.orientation.stored(at, r.canvas)
	need := p.decodingBytes() + resizingBytes(p.size, stored.Size()) + 4*int64(r.canvas.X*r.canvas.Y)
	if err := permit.Reserve(need); err != nil {
		return placement, err
	}
	defer permit.Return(need)
	decoded, err := p.decode()
	if err != nil {
		return placement, err
	}
	canvas := image.NewRGBA(image.Rectangle{Max: p.orientation.turn(r.canvas)})
	draw.Draw(canvas, canvas.Rect, image.NewUniform(color.Gray{Y: r.fill}), image.Point{}, draw.Src)
	r.filter.Scale(canvas, stored, decoded, decoded.Rect, draw.Src, nil)
	r.normalize(canvas, p.orientation, out)
	return [4]float32{float32(at.Dx()) / float32(upright.X), float32(at.Dy()) / float32(upright.Y), float32(at.Min.X), float32(at.Min.Y)}, nil
}

// resizingBytes is the memory of a filter: four float64 for each pixel of the picture with its new
// width and old height, and the weights of the widest filter along both sides.
func resizingBytes(from, to image.Point) int64 {
	return 32*int64(to.X)*int64(from.Y) + 160*int64(max(from.X, to.X)+max(from.Y, to.Y))
}

// normalize writes a canvas, which is turned as the picture was stored, as an upright tensor.
func (r *recipe) normalize(canvas *image.RGBA, o orientation, out []float32) {
	pixelStride, channelStride := 1, len(out)/3
	if r.hwc {
		pixelStride, channelStride = 3, 1
	}
	var values [3][256]float32
	var starts [3]int
	for c := range 3 {
		for sample := range 256 {
			values[c][sample] = float32((float64(sample)*r.scale - r.mean[c]) / r.std[c])
		}
		if starts[c] = c * channelStride; r.bgr {
			starts[c] = (2 - c) * channelStride
		}
	}
	for y := range r.canvas.Y {
		for x := range r.canvas.X {
			from := o.stored(image.Rect(x, y, x+1, y+1), r.canvas).Min
			pixel := canvas.Pix[canvas.PixOffset(from.X, from.Y):]
			for c, start := range starts {
				out[start+(y*r.canvas.X+x)*pixelStride] = values[c][pixel[c]]
			}
		}
	}
}
