package ignition

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/vincent-petithory/dataurl"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/filetype"
)

const (
	maxConfigBytes = 64 << 20
	// maxValues is many times what the installer's largest config has. Validation takes memory for each value, however short.
	maxValues = 100_000
	// maxNesting bounds configs that embed configs.
	maxNesting = 8
)

var errTooLarge = errors.New("is larger than the limit of 64 MiB (67108864 bytes), decompressed parts counted; serve large files over HTTP instead")

// document is what we read of a config. Specs 2 and 3 agree on it, but for append and merge.
type document struct {
	Ignition struct {
		Version string `json:"version"`
		Config  struct {
			Append  []resource `json:"append"`
			Merge   []resource `json:"merge"`
			Replace resource   `json:"replace"`
		} `json:"config"`
		Security struct {
			TLS struct {
				CertificateAuthorities []resource `json:"certificateAuthorities"`
			} `json:"tls"`
		} `json:"security"`
	} `json:"ignition"`
	Storage struct {
		Files []file `json:"files"`
	} `json:"storage"`
}

type file struct {
	// Filesystem exists in spec 2 only, and Overwrite is needed in spec 3 only.
	Filesystem string   `json:"filesystem,omitempty"`
	Path       string   `json:"path"`
	Mode       int      `json:"mode"`
	Overwrite  bool     `json:"overwrite,omitempty"`
	Contents   resource `json:"contents"`
}

type resource struct {
	Source      string `json:"source"`
	Compression string `json:"compression,omitempty"`
}

func (r resource) isInline() bool { return strings.HasPrefix(r.Source, "data:") }

// config is one validated Ignition file, with what it and the configs embedded in it hold.
type config struct {
	raw     []byte
	version string
	// replaced says that Ignition discards the config in favour of another.
	replaced bool
	files    map[string][]byte
	// remotes are the URLs of further configs, and authorities the CAs trusted for them.
	remotes     []string
	authorities [][]byte
	// budget is how many more bytes may be decompressed.
	budget int
}

// parseConfig's errors continue a sentence that starts with the file's name.
func parseConfig(data []byte) (*config, error) {
	if len(data) > maxConfigBytes {
		return nil, errTooLarge
	}
	c := &config{files: map[string][]byte{}, budget: maxConfigBytes}
	if filetype.Of(data) == filetype.Gzip {
		var err error
		if data, err = c.decompress(data); err != nil {
			return nil, err
		}
	}
	c.raw = cluster.DecodeText(data)
	return c, c.gather(c.raw, 0)
}

// gather adds a config's contents. As in Ignition, an embedded config overrides its parent.
func (c *config) gather(raw []byte, depth int) error {
	doc, err := validate(raw)
	if err != nil {
		return err
	}
	references := doc.Ignition.Config
	if depth == 0 {
		c.version, c.replaced = doc.Ignition.Version, references.Replace.Source != ""
	}
	for _, f := range doc.Storage.Files {
		if c.files[f.Path], err = c.decode(f.Contents); err != nil {
			return fmt.Errorf("holds %q, which %w", f.Path, err)
		}
	}
	for _, authority := range doc.Ignition.Security.TLS.CertificateAuthorities {
		pem, err := c.decode(authority)
		if err != nil {
			return fmt.Errorf("holds a certificate authority that %w", err)
		}
		c.authorities = append(c.authorities, pem)
	}
	for _, child := range slices.Concat(references.Append, references.Merge, []resource{references.Replace}) {
		if err := c.gatherChild(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (c *config) gatherChild(child resource, depth int) error {
	if child.Source == "" {
		return nil
	}
	if !child.isInline() {
		c.remotes = append(c.remotes, child.Source)
		return nil
	}
	if depth > maxNesting {
		return fault.New("nests configs deeper than the limit of %d", maxNesting).Remedy("flatten them")
	}
	raw, err := c.decode(child)
	if err == nil {
		err = c.gather(raw, depth)
	}
	if err != nil {
		return fmt.Errorf("embeds a config that %w", err)
	}
	return nil
}

// decode returns an inline resource's bytes, and nil for any other.
func (c *config) decode(r resource) ([]byte, error) {
	if !r.isInline() {
		return nil, nil
	}
	url, err := dataurl.DecodeString(r.Source)
	if err != nil {
		return nil, errors.New("is not a valid data URL; make the file again")
	}
	if r.Compression == "" {
		return url.Data, nil
	}
	return c.decompress(url.Data)
}

func (c *config) decompress(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(reader, int64(c.budget)+1))
	}
	if err != nil {
		return nil, fault.New("is not whole gzip data (%w)", err).Remedy("make the file again")
	}
	if c.budget -= len(data); c.budget < 0 {
		return nil, errTooLarge
	}
	return data, nil
}
