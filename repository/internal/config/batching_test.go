package config

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/nerite-server/nerite/proto/inference"
)

func TestSizeIsOpenOnlyWhereTheUserSaidNothing(t *testing.T) {
	for text, want := range map[string]bool{
		"dynamic_batching {}": true, "dynamic_batching { priority_levels: 2 }": true, "": false, "sequence_batching { oldest {} }": false,
		"dynamic_batching { max_queue_delay_microseconds: 1 }": false, "dynamic_batching { preferred_batch_size: 8 }": false,
	} {
		config := &inference.ModelConfig{}
		if err := prototext.Unmarshal([]byte("max_batch_size: 8 "+text), config); err != nil || LeavesSizeOpen(config) != want {
			t.Errorf("%q: want %v (%v)", text, want, err)
		}
	}
}
