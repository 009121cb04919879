package preflight

import "testing"

func withCache(s *scene) { s.Spec.Cache = true }

func TestTheCacheCountsInTheDiskBudget(t *testing.T) {
	const id = "disk-space"
	freeGiB := func(gib uint64) func(*scene) { return func(s *scene) { s.FreeGiB = gib } }
	elsewhere := command("df --output=source,size /var/cache/virtshift", "/dev/other 1")
	testFaults(t, []breakage{
		{name: "room for the nodes alone", cause: all(freeGiB(250), withCache), id: id, want: Warn, says: "cache prune"},
		{name: "room for both", cause: all(freeGiB(261), withCache), id: id, want: Pass},
		{name: "release cached", cause: all(freeGiB(250), cacheHolds(true)), id: id, want: Pass},
		{name: "cache on another disk", id: id, want: Pass,
			cause: all(freeGiB(250), withCache, file("/run/systemd/system/x", ""), file("/var/cache/virtshift/x", ""), elsewhere)},
	})
}
