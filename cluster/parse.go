package cluster

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/virtshift/virtshift/internal/base/spelling"
)

// File is the content of a file, and the name by which messages call it.
type File struct {
	Name string
	Data []byte
}

// Input is everything that a Spec is made from.
type Input struct {
	InstallConfig File
	// Settings is virtshift.yaml, and may be empty.
	Settings File
	// Dir is where relative paths start, and Home is what a leading ~ means.
	Dir, Home string
	// URI beats both files. EnvironmentURI, from LIBVIRT_DEFAULT_URI, beats only install-config.
	URI, EnvironmentURI string
	// Name, if set, replaces metadata.name.
	Name string
}

// source is what a Spec remembers of its files.
type source struct {
	// installConfig is the user's file, with the old spellings still in it.
	installConfig *yaml.Node
	// bootstrapMemorySet and masterCPUsSet keep Fit away from what the user chose.
	bootstrapMemorySet, masterCPUsSet bool
	masterDiskSet                     bool
	installerSet                      bool
	overlaps                          []problem
	// relativeImage is image.source as it was written, if that is a path relative to the directory.
	relativeImage string
}

// parser fills a Spec from both files.
type parser struct {
	Input
	spec             *Spec
	config, settings field
}

// Parse merges, defaults and validates the input. Its error matches ErrInvalid
// and lists every problem, each with its file, line, field and remedy. The pull
// secret and SSH key are only read: judging them is preflight's business.
func Parse(in Input) (*Spec, error) {
	p := read(in)
	config, settings := p.config.document.problems, p.settings.document.problems
	if len(config)+len(settings) > 0 {
		return nil, invalid(slices.Concat(config, p.spec.source.overlaps), settings)
	}
	return p.spec, nil
}

// DefaultSpec is Parse for a directory with no install-config.yaml. It assumes
// a cluster with the installer's defaults.
func DefaultSpec(in Input) (*Spec, error) {
	in.InstallConfig = defaultConfig
	return Parse(in)
}

var defaultConfig = File{Name: "the default config", Data: []byte("{apiVersion: v1, metadata: {name: example}, baseDomain: virtshift.test}")}

// Identify reads only the cluster's name and libvirt URI, so that a mistake
// elsewhere in the files cannot keep anybody from inspecting or removing it.
func Identify(in Input) (name, uri string, err error) {
	p := read(in)
	if config := p.config.document; config.hasFailed(p.nameField().path) {
		return "", "", invalid(config.problems)
	}
	if err := p.checkURIIsCertain(); err != nil {
		return "", "", err
	}
	return p.spec.Name, p.spec.URI, nil
}

// ResolveURI reads only the libvirt URI, with or without an install-config. It
// fails where a mistake in the files may hide the URI that they were meant to give.
func ResolveURI(in Input) (string, error) {
	if in.InstallConfig.Data == nil {
		in.InstallConfig = defaultConfig
	}
	p := read(in)
	return p.spec.URI, p.checkURIIsCertain()
}

// libvirtURI matches a line that gives one, under whatever key.
var libvirtURI = regexp.MustCompile(`(?m)^[^#\n]*qemu(\+\w+)?:/`)

// checkURIIsCertain goes through the sources of the URI, from the one that wins.
func (p *parser) checkURIIsCertain() error {
	config, settings := p.config.document, p.settings.document
	switch {
	case p.URI != "":
	case settings.hasFailed("uri"):
		return invalid(settings.problems)
	case p.settings.get("uri").text() != "":
	case libvirtURI.Match(DecodeText(p.Settings.Data)) && len(settings.problems) > 0:
		return invalid(settings.problems) // Its key is mistyped, or wrongly indented.
	case p.EnvironmentURI == "" && config.hasFailed("platform.libvirt.URI"):
		return invalid(config.problems)
	}
	return nil
}

func read(in Input) *parser {
	config, settings := readDocument(in.InstallConfig, true), readDocument(in.Settings, false)
	p := &parser{Input: in, spec: &Spec{source: &source{installConfig: config.root}}, config: config.top(), settings: settings.top()}
	p.checkSettingsVersion()
	p.readIdentity()
	libvirt := p.readPlatform()
	p.readURI(libvirt.get("URI"))
	p.readCounts(libvirt.node != nil)
	p.readNetworking()
	p.readSecrets()
	p.readPassedThrough()
	p.readSettings()
	p.noteWayOut()
	p.checkHostnames()
	p.checkUnknownKeys()
	return p
}

func (p *parser) notef(format string, args ...any) {
	p.spec.Notes = append(p.spec.Notes, fmt.Sprintf(format, args...))
}

// DefaultURI is the libvirt daemon that is used when nothing names another.
const DefaultURI = "qemu:///system"

func (p *parser) readURI(platformURI field) {
	old := readLibvirtURI(platformURI)
	p.spec.URI = cmp.Or(p.URI, readLibvirtURI(p.settings.get("uri")), p.EnvironmentURI, old, DefaultURI)
	switch old {
	case "":
	case p.spec.URI:
		p.notef("libvirt is reached at %s, from platform.libvirt.URI; --connect overrides that", show(old))
	default:
		p.notef("platform.libvirt.URI %s is overridden by %s", show(old), show(p.spec.URI))
	}
}

func (p *parser) checkUnknownKeys() {
	p.settings.document.unknownKeys(func(unknown field, key string, known []string) {
		unknown.fail("unknown key%s The keys here are %s", didYouMean(key, known), list(known))
	})
	// The installer knows more fields than we do, so only a near miss is worth a word.
	p.config.document.unknownKeys(func(unknown field, key string, known []string) {
		if nearest, found := spelling.Near(key, known); found {
			p.notef("warning: %s in install-config is not a field that virtshift reads; did you mean %s?", unknown.path, nearest)
		}
	})
}
