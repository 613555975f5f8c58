package memory

import "testing"

func TestTheLowerLimitHolds(t *testing.T) {
	for _, c := range []struct {
		cgroup, machine uint64
		want            Limit
	}{
		{256, 1024, Limit{256, true}},
		{0, 1024, Limit{1024, false}},
		{4096, 1024, Limit{1024, false}},
		{256, 0, Limit{256, true}},
		{0, 0, Limit{}},
	} {
		if got := lower(c.cgroup, c.machine); got != c.want {
			t.Errorf("a cgroup of %d on a machine of %d gives %+v, want %+v", c.cgroup, c.machine, got, c.want)
		}
	}
}

func TestThisMachineHasALimit(t *testing.T) {
	if limit := ReadLimit(); limit.Bytes < 16<<20 {
		t.Errorf("%s is %d bytes, in which this test could not run", limit.Source(), limit.Bytes)
	}
}
