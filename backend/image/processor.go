package image

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/internal/textfile"
)

const (
	processorFile = "preprocessor_config.json"
	// maxTensorSide bounds every size in a processor's file or a parameter.
	maxTensorSide = 8192
)

// A processor holds the settings of one of the image processors of transformers.
type processor struct {
	Resize    bool     `json:"do_resize"`
	Size      size     `json:"size"`
	Resample  int      `json:"resample"`
	Crop      bool     `json:"do_center_crop"`
	CropSize  size     `json:"crop_size"`
	CropShare float64  `json:"crop_pct"`
	Rescale   bool     `json:"do_rescale"`
	Factor    float64  `json:"rescale_factor"`
	Normalize bool     `json:"do_normalize"`
	Mean      channels `json:"image_mean"`
	Std       channels `json:"image_std"`
	Flip      bool     `json:"do_flip_channel_order"`
	Pad       bool     `json:"do_pad"`
	// square is set if a size that is one number gives both sides, and not the shorter one.
	square bool
}

// A size is a number, a list of height and width, or an object that names what it gives.
type size struct {
	Height, Width int
	Shortest      int `json:"shortest_edge"`
	Longest       int `json:"longest_edge"`
	number        int
}

func (s *size) UnmarshalJSON(text []byte) error {
	switch text[0] {
	case 'n':
		return nil
	case '{':
		type fields size
		*s = size{}
		return json.Unmarshal(text, (*fields)(s))
	case '[':
		*s = size{}
		return json.Unmarshal(text, &[]*int{&s.Height, &s.Width})
	}
	*s = size{}
	return json.Unmarshal(text, &s.number)
}

// sides is zero unless both are given, or one number that stands for both.
func (s size) sides() image.Point {
	return image.Pt(cmp.Or(s.Width, s.number), cmp.Or(s.Height, s.number))
}

// channels are one number for all three, or a list of three.
type channels [3]float64

func (c *channels) UnmarshalJSON(text []byte) (err error) {
	if string(text) != "null" {
		*c, err = parseChannels(strings.Trim(string(text), "[]"))
	}
	return err
}

// processorDefaults returns what each supported class assumes where its file is silent.
func processorDefaults() map[string]processor {
	half := channels{0.5, 0.5, 0.5}
	vit := processor{
		Resize: true, Size: size{number: 224}, Resample: 2, CropSize: size{number: 224}, Rescale: true, Factor: 1.0 / 255,
		Normalize: true, Mean: half, Std: half, square: true,
	}
	beit := vit
	beit.Resample = 3
	siglip, deit, clip, convnext := beit, beit, beit, beit
	siglip.Size, siglip.square = size{Height: 224, Width: 224}, false
	deit.Size, deit.Crop = size{number: 256}, true
	clip.Crop, clip.square = true, false
	mobilenet, mobilevit := clip, clip
	clip.Mean, clip.Std = channels{0.48145466, 0.4578275, 0.40821073}, channels{0.26862954, 0.26130258, 0.27577711}
	convnext.Size, convnext.CropShare, convnext.square = size{number: 384}, 224.0/256, false
	mobilenet.Size, mobilenet.Resample = size{number: 256}, 2
	mobilevit.CropSize, mobilevit.Normalize, mobilevit.Flip = size{number: 256}, false, true
	return map[string]processor{
		"ViT": vit, "Beit": beit, "Siglip": siglip, "DeiT": deit, "CLIP": clip, "Bit": clip, "ConvNext": convnext,
		"MobileNetV1": mobilenet, "MobileNetV2": mobilenet, "MobileViT": mobilevit,
	}
}

// classOfModel names the processor of each model_type that does not have one of its own name.
var classOfModel = map[string]string{
	"": "ViT", "swin": "ViT", "swinv2": "ViT", "dinov2": "Bit", "focalnet": "Bit",
	"resnet": "ConvNext", "regnet": "ConvNext", "convnextv2": "ConvNext", "cvt": "ConvNext",
}

var classSuffix = regexp.MustCompile(`(ImageProcessor(Fast|Pil)?|FeatureExtractor)$`)

// readProcessor returns the recipe of the first folder that has a processor's file, or else one
// that still lacks a size.
func readProcessor(folders ...string) (*recipe, error) {
	for _, folder := range folders {
		path := filepath.Join(folder, processorFile)
		text, err := textfile.Read(path)
		if folder == "" || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var r *recipe
		if err == nil {
			r, err = parseProcessor([]byte(text), folder)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return r, nil
	}
	return newRecipe(), nil
}

func parseProcessor(text []byte, folder string) (*recipe, error) {
	var names struct {
		Class    string `json:"image_processor_type"`
		OldClass string `json:"feature_extractor_type"`
		Model    string `json:"model_type"`
	}
	if err := json.Unmarshal(text, &names); err != nil {
		return nil, err
	}
	class := classSuffix.ReplaceAllString(cmp.Or(names.Class, names.OldClass), "")
	if class == "" { // Older files leave the class to the model's own config, if there is one.
		config, _ := textfile.Read(filepath.Join(folder, "config.json"))
		_ = json.Unmarshal([]byte(config), &names)
		class = cmp.Or(classOfModel[names.Model], strings.ReplaceAll(names.Model, "_", ""))
	}
	defaults := processorDefaults()
	known := slices.Sorted(maps.Keys(defaults))
	at := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, class) })
	if at < 0 {
		return nil, fmt.Errorf("the image processor of %s is not supported; expected that of %s. Without the file, parameters describe the steps",
			class, strings.Join(known, ", "))
	}
	p := defaults[known[at]]
	if err := json.Unmarshal(text, &p); err != nil {
		return nil, err
	}
	return p.recipe(known[at] == "ConvNext")
}

func (p *processor) recipe(convnext bool) (*recipe, error) {
	switch {
	case p.Resample < 0 || p.Resample >= len(filters):
		return nil, fmt.Errorf("resample is %d; expected 0 to 3, for %s", p.Resample, strings.Join(filterNames, ", "))
	case p.Pad || p.Size.Longest != 0:
		return nil, errors.New("do_pad and longest_edge are not supported. Without the file, the parameter resize can ask for a letterbox")
	case p.Normalize && slices.Contains(p.Std[:], 0):
		return nil, errors.New("image_std has a 0; expected numbers that can be divided by")
	case convnext && !(p.CropShare >= 0.1 && p.CropShare <= 1):
		return nil, fmt.Errorf("crop_pct is %v; expected 0.1 to 1", p.CropShare)
	}
	r := newRecipe()
	r.filter, r.bgr = filters[p.Resample], p.Flip
	if r.scale = 1; p.Rescale {
		r.scale = p.Factor
	}
	if p.Normalize {
		r.mean, r.std = p.Mean, p.Std
	}
	target, shortest := p.Size.sides(), p.Size.Shortest > 0 || p.Size.number > 0 && !p.square
	if p.Size.Shortest > 0 {
		target = image.Pt(p.Size.Shortest, p.Size.Shortest)
	}
	if p.Resize && !validSize(target) || p.Crop && !validSize(p.CropSize.sides()) {
		return nil, fmt.Errorf("size or crop_size is not valid; expected a number, a height and a width, or a shortest_edge, each from 1 to %d", maxTensorSide)
	}
	const convnextStretchesFrom = 384
	switch {
	case !p.Resize:
		r.resized = func(size image.Point) image.Point { return size }
	case convnext && target.X < convnextStretchesFrom:
		side := int(float64(target.X) / p.CropShare)
		r.resized, r.canvas = cover(image.Pt(side, side)), target
	case shortest && !convnext:
		r.resized = cover(target)
	default:
		r.resized, r.canvas = stretchTo(target), target
	}
	if p.Crop {
		r.canvas = p.CropSize.sides()
	}
	return r, nil
}

func validSize(size image.Point) bool {
	return min(size.X, size.Y) >= 1 && max(size.X, size.Y) <= maxTensorSide
}
