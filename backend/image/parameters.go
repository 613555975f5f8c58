package image

import (
	"errors"
	"fmt"
	"image"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// geometry holds the parameters that together replace the sizes of a processor's file.
type geometry struct {
	canvas   image.Point
	mode     string
	fraction float64
	// fill is negative unless it is given.
	fill int
}

// applyParameters changes the recipe as a config asks, and checks that it is then complete.
func (r *recipe) applyParameters(parameters map[string]*inference.ModelParameter) error {
	g := geometry{fill: -1}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		value := strings.TrimSpace(parameters[key].GetStringValue())
		if err := r.set(&g, key, value); err != nil {
			errs = append(errs, &backend.ConfigError{Field: "parameters[" + key + "]", Message: fmt.Sprintf("is %q; %v", value, err)})
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	return r.applyGeometry(g)
}

func (r *recipe) set(g *geometry, key, value string) (err error) {
	var choice int
	switch key {
	case "width":
		g.canvas.X, err = parseInteger(value, 1, maxTensorSide)
	case "height":
		g.canvas.Y, err = parseInteger(value, 1, maxTensorSide)
	case "resize":
		_, err = parseChoice(value, "stretch", "crop", "letterbox")
		g.mode = strings.ToLower(value)
	case "crop_fraction":
		if g.fraction, err = strconv.ParseFloat(value, 64); err != nil || !(g.fraction >= 0.1 && g.fraction <= 1) {
			err = errors.New("expected a number from 0.1 to 1")
		}
	case "fill":
		g.fill, err = parseInteger(value, 0, 255)
	case "interpolation":
		choice, err = parseChoice(value, filterNames...)
		r.filter = filters[choice]
	case "scale":
		r.scale, err = parseNumber(value)
	case "mean":
		r.mean, err = parseChannels(strings.Trim(value, "[]"))
	case "std":
		if r.std, err = parseChannels(strings.Trim(value, "[]")); err == nil && slices.Contains(r.std[:], 0) {
			err = errors.New("expected numbers other than 0")
		}
	case "channels":
		choice, err = parseChoice(value, "rgb", "bgr")
		r.bgr = choice == 1
	case "layout":
		choice, err = parseChoice(value, "chw", "hwc")
		r.hwc = choice == 1
	case "max_pixels":
		r.maxPixels, err = parseInteger(value, 1, maxSide*maxSide)
	default:
		err = errors.New("the image backend has no such parameter; expected width, height, resize, crop_fraction, fill, " +
			"interpolation, scale, mean, std, channels, layout or max_pixels")
	}
	return err
}

func (r *recipe) applyGeometry(g geometry) error {
	if g.canvas != (image.Point{}) {
		r.canvas = g.canvas
	}
	switch {
	case !validSize(r.canvas):
		return &backend.ConfigError{Field: "parameters", Message: "the tensor has no fixed size; write both of the parameters width and height, " +
			"or put a " + processorFile + " that gives the size in the model's folder"}
	case g.fraction != 0 && g.mode != "crop":
		return &backend.ConfigError{Field: "parameters[crop_fraction]", Message: `needs the parameter resize to be "crop"`}
	case g.mode == "letterbox":
		const grey = 114 // YOLO's models are trained with this filling.
		r.resized, r.letterbox, r.fill = fitInto(r.canvas), true, grey
	case g.mode == "crop":
		covered := r.canvas
		if g.fraction != 0 {
			covered = image.Pt(int(float64(covered.X)/g.fraction), int(float64(covered.Y)/g.fraction))
		}
		r.resized = cover(covered)
	case g.mode == "stretch" || g.canvas != image.Point{}:
		r.resized = stretchTo(r.canvas)
	}
	if g.fill >= 0 {
		r.fill = uint8(g.fill)
	}
	return nil
}

func parseInteger(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("expected a whole number from %d to %d", least, most)
	}
	return n, nil
}

func parseNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
		return 0, errors.New("expected a number, such as 0.5")
	}
	return n, nil
}

// parseChoice returns the index of the choice, or zero with an error.
func parseChoice(text string, choices ...string) (int, error) {
	if i := slices.Index(choices, strings.ToLower(text)); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf("expected one of %s", strings.Join(choices, ", "))
}

func parseChannels(text string) (values [3]float64, err error) {
	parts := strings.Split(text, ",")
	for c := range values {
		if values[c], err = parseNumber(parts[c%len(parts)]); err != nil || len(parts) != 1 && len(parts) != 3 {
			return values, errors.New("expected one number for all channels, or three with commas between them")
		}
	}
	return values, nil
}
