package openai

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/server/internal/task"
)

// A rerankRequest has the fields of Cohere and Jina, who list documents, and of TEI, which lists texts.
type rerankRequest struct {
	Model           string          `json:"model"`
	Query           json.RawMessage `json:"query"`
	Documents       json.RawMessage `json:"documents"`
	Texts           json.RawMessage `json:"texts"`
	Top             *int            `json:"top_n"`
	ReturnDocuments *bool           `json:"return_documents"`
	ReturnText      bool            `json:"return_text"`
	Raw             bool            `json:"raw_scores"`
	RankFields      []string        `json:"rank_fields"`
	DocumentTokens  *int            `json:"max_tokens_per_doc"`
	Chunks          int             `json:"max_chunks_per_doc"`
	truncationFields
}

func (r *rerankRequest) isTEI() bool { return isAbsent(r.Documents) && !isAbsent(r.Texts) }

func (r *rerankRequest) options() (o task.RerankOptions, err error) {
	if r.Chunks > 1 {
		return o, invalidParam("max_chunks_per_doc", "'max_chunks_per_doc' is %d, but a long document is cut and never split; leave it out", r.Chunks)
	}
	if o.DocumentTokens, err = positive("max_tokens_per_doc", r.DocumentTokens); err == nil {
		o.Truncation, err = r.parse()
	}
	o.Raw = r.Raw
	return o, err
}

// document returns the text that is ranked. That of an object with rank_fields has a line for each of them.
func (r *rerankRequest) document(i item) (string, error) {
	if !i.begins('{') || len(r.RankFields) == 0 || slices.Equal(r.RankFields, []string{"text"}) {
		return i.textOrMember()
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(i.json, &members) // It is an object.
	var lines []string
	for _, name := range r.RankFields {
		member := item{members[name], i.field, i.index}
		if isAbsent(member.json) || string(member.json) == `""` {
			continue
		}
		delete(members, name) // A field that is named twice counts once.
		text, err := string(member.json), error(nil)
		if member.begins('"') {
			if text, err = member.text(); err != nil {
				return "", err
			}
		}
		lines = append(lines, name+": "+text)
	}
	if lines == nil {
		return "", i.refuse("it has none of the fields in 'rank_fields'")
	}
	return strings.Join(lines, "\n"), nil
}

// maxRankFields bounds the work for each document.
const maxRankFields = 100

func rerank(x *Exchange) error {
	var request rerankRequest
	if err := x.decode(&request); err != nil {
		return err
	}
	if len(request.RankFields) > maxRankFields {
		return invalidParam("rank_fields", "'rank_fields' has more than %d names", maxRankFields)
	}
	field, list := "documents", request.Documents
	if request.isTEI() {
		field, list = "texts", request.Texts
	}
	query, wrongQuery := item{request.Query, "query", -1}.textOrMember()
	items, wrongList := splitItems(field, list)
	documents, wrongItem := parseEach(items, request.document)
	top, wrongTop := positive("top_n", request.Top)
	options, wrongOption := request.options()
	if err := cmp.Or(wrongQuery, wrongList, wrongItem, wrongTop, wrongOption); err != nil {
		return err
	}
	return x.withJob(request.Model, field, []task.Kind{task.Reranker}, func(ctx context.Context, j *job) error {
		scores, err := j.Rerank(ctx, query, documents, options)
		if err != nil {
			return err
		}
		best := task.Best(scores, top)
		if request.isTEI() {
			return x.answer(request.teiRanks(best, scores, documents))
		}
		return x.answer(map[string]any{
			"id": rand.Text(), "object": "list", "model": j.model, "usage": j.usage(), "results": request.results(best, scores, items),
		})
	})
}

func (r *rerankRequest) teiRanks(best []int, scores []float32, texts []string) any {
	type rank struct {
		Index int     `json:"index"`
		Score float32 `json:"score"`
		Text  string  `json:"text,omitempty"`
	}
	ranks := make([]rank, len(best))
	for i, index := range best {
		if ranks[i] = (rank{Index: index, Score: scores[index]}); r.ReturnText {
			ranks[i].Text = texts[index]
		}
	}
	return ranks
}

// results returns the documents too unless the request declines them. That is what Jina's clients
// count on, and Cohere's overlook what they did not ask for.
func (r *rerankRequest) results(best []int, scores []float32, documents []item) any {
	type result struct {
		Index    int     `json:"index"`
		Score    float32 `json:"relevance_score"`
		Document any     `json:"document,omitempty"`
	}
	results := make([]result, len(best))
	for i, index := range best {
		results[i] = result{Index: index, Score: scores[index]}
		switch document := documents[index]; {
		case r.ReturnDocuments != nil && !*r.ReturnDocuments:
		case document.begins('{'):
			results[i].Document = document.json
		default:
			results[i].Document = map[string]any{"text": document.json}
		}
	}
	return results
}
