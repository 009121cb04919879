package release

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFetchOCTakesOnlyOCAndOnlyOnce(t *testing.T) {
	s := newSite(t)
	s.publish(v4, "4.19.2")
	path, err := s.FetchOC(t.Context(), "4.19.2", "")
	if err != nil {
		t.Fatal(err)
	}
	if program, err := os.ReadFile(path); err != nil || !bytes.Equal(program, programOf("4.19.2")) {
		t.Fatalf("%s is not the oc of 4.19.2: %v", path, err)
	}
	if asked := strings.Join(s.asked, "\n"); strings.Contains(asked, installer.archive) {
		t.Errorf("the installer was fetched too:\n%s", asked)
	}
	s.server.Close()
	if again, err := s.FetchOC(t.Context(), "4.19.2", ""); again != path || err != nil {
		t.Errorf("with no network: got %q, %v; want %q", again, err, path)
	}
}

func TestFetchOCRefusesWhatIsNoExactRelease(t *testing.T) {
	s := newSite(t)
	s.publish(v4, "4.19.2", "stable")
	for _, version := range []string{"", "stable", "../../4.19.2", "4.19.3"} {
		if path, err := s.FetchOC(t.Context(), version, ""); err == nil {
			t.Errorf("version %q gave %s", version, path)
		}
	}
}

func TestRemovingAReleaseLeavesTheUsersPlugin(t *testing.T) {
	s := newSite(t)
	s.publish(v4, "4.19.2")
	path, err := s.FetchOC(t.Context(), "4.19.2", "")
	if err == nil {
		err = os.WriteFile(path+"-mirror", nil, 0o700)
	}
	if err != nil {
		t.Fatal(err)
	}
	_, err = s.Remove(s.List()[0].Release)
	if left, _ := os.ReadDir(filepath.Dir(path)); err != nil || len(left) != 1 || left[0].Name() != "oc-mirror" {
		t.Errorf("left %v, with the error %v", left, err)
	}
}
