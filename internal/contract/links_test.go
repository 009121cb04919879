package contract

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestDocsAreLinked(t *testing.T) {
	readme := filepath.Join(root, "README.md")
	pages, _ := filepath.Glob(filepath.Join(root, "docs/*.md"))
	index, _ := os.ReadFile(readme)
	for _, page := range append(pages, readme) {
		if page != readme && !strings.Contains(string(index), "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README does not list %s", filepath.Base(page))
		}
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(string(text), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s links to %s, which does not exist", filepath.Base(page), link[1])
			}
		}
	}
}
