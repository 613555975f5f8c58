package openai

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/nerite-server/nerite/server/internal/task"
)

// pictureLabels is how many labels a picture gets unless the request says, as in the pipelines of transformers.
const pictureLabels = 5

type classifyRequest struct {
	Model string          `json:"model"`
	Input json.RawMessage `json:"input"`
	Top   *int            `json:"top_k"`
	Raw   bool            `json:"raw_scores"`
	truncationFields
}

func classify(x *Exchange) error {
	var request classifyRequest
	if err := x.decode(&request); err != nil {
		return err
	}
	items, wrongList := splitItems("input", request.Input)
	top, wrongTop := positive("top_k", request.Top)
	truncation, wrongOption := request.parse()
	if err := cmp.Or(wrongList, wrongTop, wrongOption); err != nil {
		return err
	}
	kinds := []task.Kind{task.TextClassifier, task.PictureClassifier}
	if request.Model != "" { // A reranker is a classifier too, but not the one that is meant without a name.
		kinds = append(kinds, task.Reranker)
	}
	return x.withJob(request.Model, "input", kinds, func(ctx context.Context, j *job) error {
		labels, err := j.classify(ctx, items, truncation, task.LabelOptions{Top: top, Raw: request.Raw})
		if err != nil {
			return err
		}
		type classification struct {
			Index int `json:"index"`
			task.Label
			Labels []task.Label `json:"labels"`
		}
		data := make([]classification, len(labels))
		for i := range labels {
			data[i] = classification{i, labels[i][0], labels[i]}
		}
		return x.answer(map[string]any{"object": "list", "model": j.model, "data": data, "usage": j.usage()})
	})
}

func (j *job) classify(ctx context.Context, items []item, t task.Truncation, o task.LabelOptions) ([][]task.Label, error) {
	if j.Kind == task.PictureClassifier {
		pictures, err := parseEach(items, item.picture)
		if o.Top = cmp.Or(o.Top, pictureLabels); err != nil {
			return nil, err
		}
		return j.ClassifyPictures(ctx, pictures, o)
	}
	texts, err := parseEach(items, item.textOrPair)
	if err != nil {
		return nil, err
	}
	for i := range texts {
		if (texts[i].Pair == "") != (texts[0].Pair == "") {
			return nil, items[i].refuse("pairs and single texts are mixed; send them in requests of their own")
		}
	}
	return j.ClassifyTexts(ctx, texts, t, o)
}

// textOrPair takes a string, or an object with "text" and perhaps "text_pair".
func (i item) textOrPair() (t task.Text, err error) {
	if t.Text, err = i.textOrMember(); err != nil || !i.begins('{') {
		return t, err
	}
	if pair := i.member("text_pair"); !isAbsent(pair.json) {
		t.Pair, err = pair.text()
	}
	return t, err
}

// picture takes a data URL or bare base64, by itself or as the "image" of an object.
func (i item) picture() ([]byte, error) {
	const expected = "expected a picture's file in base64 or as a data: URL"
	if i.begins('{') {
		i = i.member("image")
	}
	var text string
	if json.Unmarshal(i.json, &text) != nil || text == "" {
		return nil, i.refuse("it is empty or not a string; %s", expected)
	}
	if strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://") {
		return nil, i.refuse("the server fetches no URLs; %s", expected)
	}
	if strings.HasPrefix(text, "data:") {
		_, text, _ = strings.Cut(text, ";base64,")
	}
	content, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=\r\n"))
	if err != nil || len(content) == 0 {
		return nil, i.refuse("it holds no valid base64; %s", expected)
	}
	return content, nil
}
