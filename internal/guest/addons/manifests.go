package addons

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/redact"
	"github.com/virtshift/virtshift/internal/base/userfile"
)

// Manifest is one object of the user's.
type Manifest struct {
	File   string
	Object *unstructured.Unstructured
}

func (m Manifest) String() string {
	return redact.StripControl(fmt.Sprintf("%s: %s %s", m.File, m.Object.GetKind(), m.Object.GetName()))
}

// ReadManifests reads files, and the .yaml, .yml and .json files in and below directories, by name.
func ReadManifests(paths []string) (manifests []Manifest, err error) {
	for _, path := range paths {
		files, err := ManifestFiles(path)
		if err != nil {
			return nil, fault.Invalid("addons.apply in virtshift.yaml: %w", err).Remedy("name a file, or a directory of .yaml, .yml or .json files")
		}
		for _, file := range files {
			objects, err := readFile(file)
			if err != nil {
				return nil, fault.Invalid("%s, of addons.apply: %w", redact.StripControl(file), err).Remedy("correct it, split it, or take it out")
			}
			for _, object := range objects {
				manifests = append(manifests, Manifest{file, object})
			}
		}
	}
	return manifests, nil
}

// ManifestFiles lists what ReadManifests reads of a path. Hidden files belong to editors and version control.
func ManifestFiles(path string) (files []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.Contains("/"+name, "/.") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) {
			files = append(files, filepath.Join(path, name))
		}
		return err
	})
	return files, err
}

func readFile(path string) ([]*unstructured.Unstructured, error) {
	data, err := userfile.Read(path, MaxFileBytes)
	switch {
	case err != nil:
		return nil, err
	case len(data) > MaxFileBytes:
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", MaxFileBytes>>20)
	case strings.HasPrefix(strings.ToLower(filepath.Base(path)), "kustomization."):
		return nil, errors.New("it is for kustomize; apply what `oc kustomize` prints")
	}
	return decode(cluster.DecodeText(data))
}

func decode(text []byte) (objects []*unstructured.Unstructured, err error) {
	documents, err := splitDocuments(text)
	if err != nil {
		return nil, err
	}
	if err := checkLimits(documents); err != nil {
		return nil, err
	}
	for i, document := range documents {
		found, err := decodeDocument(document)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func splitDocuments(text []byte) (documents [][]byte, err error) {
	reader := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for len(documents) <= maxDocuments {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, err)
		}
		documents = append(documents, document)
	}
	return nil, fmt.Errorf("it has more than the limit of %d documents", maxDocuments)
}

// syntaxError is the part of the parser's error that cannot quote a Secret's value.
var syntaxError = regexp.MustCompile(`line \d+: [\w ':,<>-]+`)

func notAnObject(parserErr error) error {
	return errors.New(strings.TrimSuffix("it is not an object in YAML or JSON: "+syntaxError.FindString(parserErr.Error()), ": "))
}

func decodeDocument(document []byte) (objects []*unstructured.Unstructured, err error) {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(document, &object.Object); err != nil {
		return nil, notAnObject(err)
	}
	add := func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		for _, field := range [][2]string{{"apiVersion", object.GroupVersionKind().Version}, {"kind", object.GetKind()}, {"metadata.name", object.GetName()}} {
			if field[1] == "" {
				return fmt.Errorf("%s is missing, or is not text", field[0])
			}
		}
		// What `oc get -o yaml` prints would tie the object to the cluster that it came from.
		object.SetResourceVersion("")
		object.SetUID("")
		object.SetManagedFields(nil)
		objects = append(objects, object)
		return nil
	}
	switch {
	case len(object.Object) == 0:
	case object.IsList() && strings.HasSuffix(object.GetKind(), "List"):
		err = object.EachListItem(add)
	default:
		err = add(object)
	}
	return objects, err
}
