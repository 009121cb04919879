package provision

import (
	"cmp"
	"os"

	"github.com/virtshift/virtshift/cluster"
)

// Options say which cluster is meant, and where its events go.
type Options struct {
	// Dir is the cluster directory. Empty means the current one.
	Dir string
	// Cluster names an existing cluster, in place of Dir's.
	Cluster string
	// URI is libvirt's, in place of the one in Dir or the environment.
	URI string
	// Events may be nil.
	Events cluster.Sink
}

func (o Options) dir() string { return cmp.Or(o.Dir, ".") }

// uri is for commands that need no cluster directory, but heed one if they are in it.
func (o Options) uri() string {
	if o.URI != "" {
		return o.URI
	}
	if _, _, uri, err := identifyProject(o.dir(), ""); err == nil {
		return uri
	}
	if p, err := inspectProject(o.dir(), ""); err == nil {
		return p.spec.URI
	}
	return cmp.Or(os.Getenv("LIBVIRT_DEFAULT_URI"), cluster.DefaultURI)
}
