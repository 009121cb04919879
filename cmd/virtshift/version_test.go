package main

import (
	"runtime/debug"
	"testing"
)

func TestVersionFallsBackOnWhatTheGoCommandRecorded(t *testing.T) {
	revision := debug.BuildSetting{Key: "vcs.revision", Value: "abc123"}
	for _, test := range []struct {
		info            debug.BuildInfo
		version, commit string
	}{
		{debug.BuildInfo{Main: debug.Module{Version: "(devel)"}}, "devel", "unknown"},
		{debug.BuildInfo{Main: debug.Module{Version: "v1.2.3"}, Settings: []debug.BuildSetting{revision}}, "1.2.3", "abc123"},
		{debug.BuildInfo{Settings: []debug.BuildSetting{revision, {Key: "vcs.modified", Value: "true"}}}, "devel", "abc123-dirty"},
	} {
		if got := describeBuild(&test.info); got.Version != test.version || got.Commit != test.commit {
			t.Errorf("got %+v, want %s at %s", got, test.version, test.commit)
		}
	}
}
