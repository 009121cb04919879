package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"libvirt.org/go/libvirtxml"
)

// sample is the stored network of a format version, with replacements made in its text.
func sample(t *testing.T, version int, replacements ...string) *libvirtxml.Network {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("testdata/format-%d.xml", version))
	network := new(libvirtxml.Network)
	if err := errors.Join(err, network.Unmarshal(strings.NewReplacer(replacements...).Replace(string(text)))); err != nil {
		t.Fatal(err)
	}
	return network
}

func TestEveryFormatOpens(t *testing.T) {
	for version := 1; version <= newestFormat; version++ {
		rec, err := Decode(sample(t, version))
		if err != nil {
			t.Fatal(err)
		}
		// Domains are found by this UUID alone, so how it is derived is part of the format.
		got := fmt.Sprintln(rec.Domain("master-0").UUID, rec.Path(rec.Snapshots[0].Nodes[0].Memory), rec.Plan.Records[0].Value)
		if want := "a23168c7-cddf-5d16-8d36-47a7d553885d /var/lib/libvirt/images/demo-4dc70954/master-0.memory 192.168.126.11\n"; got != want {
			t.Errorf("format %d: got %s, want %s", version, got, want)
		}
	}
}

func TestRewritingLosesNothing(t *testing.T) {
	for version := 1; version <= newestFormat; version++ {
		network := sample(t, version)
		expectRewrittenWhole(t, network)
		if stored, _, _ := find(network); stored.Version != strconv.Itoa(version) {
			t.Errorf("format %d became %s", version, stored.Version)
		}
	}
}

func expectRewrittenWhole(t *testing.T, network *libvirtxml.Network) {
	content := func() (value any) {
		stored, _, _ := find(network)
		if err := json.Unmarshal([]byte(stored.JSON), &value); err != nil {
			t.Fatal(err)
		}
		return value
	}
	before := content()
	rec, err := Decode(network)
	if err := errors.Join(err, rec.stamp(network)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(before, content()); diff != "" || !strings.Contains(network.Metadata.XML, ">kept</other:note>") {
		t.Errorf("(-stored +rewritten):\n%s\n%s", diff, network.Metadata.XML)
	}

	rec.Dir = "/a</virtshift:cluster>&\n]]>"
	if err := rec.stamp(network); err != nil {
		t.Fatal(err)
	}
	if again, err := Decode(network); err != nil || again.Dir != rec.Dir {
		t.Errorf("a directory with markup in its name came back as %+v, %v", again, err)
	}
}

func TestRefusals(t *testing.T) {
	for want, replacement := range map[string][]string{
		"format version 4 and this release reads up to 3": {`version="1"`, `version="4"`},
		"is damaged":                {`"stage":`, `"stage"`},
		"names no subnet":           {`"cidr"`, `"range"`},
		"though it is a copy":       {"<uuid>4", "<uuid>5"},
		"demo was not made by virt": {"github.com/virtshift", "example.test/virtshift"},
	} {
		if _, err := Decode(sample(t, 1, replacement...)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARecordGetsTheLowestFormatThatHoldsIt(t *testing.T) {
	type disk struct {
		Serial string `format:"3"`
	}
	type node struct {
		Name  string
		Disks []disk `format:"2"`
	}
	for want, nodes := range map[int]map[string]node{1: {"a": {Name: "a"}}, 2: {"a": {}, "b": {Disks: []disk{{}}}}, 3: {"b": {Disks: []disk{{}, {"x"}}}}} {
		if got := lowestFormat(reflect.ValueOf(&struct{ Nodes map[string]node }{nodes})); got != want {
			t.Errorf("%+v gets format %d, want %d", nodes, got, want)
		}
	}
}

// The sample has every key of the first release but one, which it leaves out when false.
func TestEveryNewFieldSaysWhichFormatItNeeds(t *testing.T) {
	firstRelease := textOf(sample(t, 1)) + `"routersOnWorkers"`
	var check func(reflect.Type)
	check = func(stored reflect.Type) {
		switch stored.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			check(stored.Elem())
		case reflect.Struct:
			for field := range stored.Fields() {
				key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				switch format, err := strconv.Atoi(field.Tag.Get("format")); {
				case err == nil && format > newestFormat:
					t.Errorf("%s needs format %d, which this release would not read", key, format)
				case err == nil:
				case key != "" && !strings.Contains(firstRelease, `"`+key+`"`):
					t.Errorf("the key %s of %s is new, and has no format tag", key, stored.Name())
				case key != "" || field.Anonymous:
					check(field.Type)
				}
			}
		}
	}
	check(reflect.TypeFor[storedState]())
}
