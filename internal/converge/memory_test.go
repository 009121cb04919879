package converge

import "testing"

func TestOnlyFreedMemoryIsClearedAndATenthStaysFree(t *testing.T) {
	const nodeMiB = 10000
	for name, test := range map[string]struct {
		report string
		want   int64
	}{
		"a full page cache":          {"MemFree:          102400 kB\nMemFree:         6144000 kB\n", 5000},
		"memory that was never used": {"MemFree:         4096000 kB\nMemFree:         6144000 kB\n", 2000},
		"a node that is nearly full": {"MemFree:           10240 kB\nMemFree:          921600 kB\n", 0},
		"a small page cache":         {"MemFree:         4096000 kB\nMemFree:         4106240 kB\n", 0},
		"a node that has grown":      {"MemFree:         4096000 kB\nMemFree:         2048000 kB\n", 0},
		"a script that was cut off":  {"MemFree:         4096000 kB\n", 0},
	} {
		if got := clearableMiB(test.report, nodeMiB); got != test.want {
			t.Errorf("%s: got %d MiB, want %d", name, got, test.want)
		}
	}
}
