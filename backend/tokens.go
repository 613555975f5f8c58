package backend

// TokenCounts reads the outputs num_input_tokens and num_output_tokens, in which a model that
// generates text gives the length of the prompt and the number of tokens in this response.
func TokenCounts(outputs []Tensor) (input, output int64, ok bool) {
	for i := range outputs {
		switch t := &outputs[i]; t.Name {
		case "num_input_tokens":
			input, ok = firstCount(t), true
		case "num_output_tokens":
			output, ok = firstCount(t), true
		}
	}
	return input, output, ok
}

func firstCount(t *Tensor) int64 {
	switch {
	case len(t.Data) == 0:
	case t.Type == Int32 || t.Type == Uint32:
		return int64(max(0, Values[int32](t)[0]))
	case t.Type == Int64 || t.Type == Uint64:
		return max(0, Values[int64](t)[0])
	}
	return 0
}
