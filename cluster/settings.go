package cluster

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/internal/base/selector"
)

const settingsVersion = "virtshift/v1"

// DefaultStoragePath is where pools go unless storagePath is set.
const DefaultStoragePath = "/var/lib/libvirt/images"

var sha256Digest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// checkSettingsVersion keeps a file of another version from being read, and its keys from being called unknown.
func (p *parser) checkSettingsVersion() {
	if version := p.settings.get("apiVersion"); version.isSet() && version.text() != settingsVersion {
		version.fail("is not a version that this virtshift reads; write %s, or upgrade virtshift", settingsVersion)
		p.settings.document.failed[""] = true
	}
}

// readSettings reads virtshift.yaml, but for the URI and counts, which install-config has too.
func (p *parser) readSettings() {
	s := p.spec
	s.StoragePath = p.path(cmp.Or(oneLine(p.settings.get("storagePath")), DefaultStoragePath))
	// libvirt gives QEMU the path of an Ignition config with XML's escapes left in, and with its commas not doubled.
	if at := strings.IndexAny(s.StoragePath, `'"&<>,`); at >= 0 {
		p.settings.get("storagePath").fail("leads to a path with %c in it, from which libvirt cannot start a guest; choose a directory whose full path has no quote, comma, &, < or >", s.StoragePath[at])
	}

	accelerator := p.settings.get("accelerator")
	s.Accelerator = cmp.Or(Accelerator(strings.ToLower(accelerator.text())), AcceleratorAuto)
	if !slices.Contains([]Accelerator{AcceleratorAuto, AcceleratorKVM, AcceleratorEmulation}, s.Accelerator) {
		accelerator.fail("is not an accelerator; write auto, kvm or emulation")
	}

	// As in a shell, a name with no slash is looked up in PATH.
	s.Installer = cmp.Or(oneLine(p.settings.get("installer")), "openshift-install")
	if strings.Contains(s.Installer, "/") {
		s.Installer = p.path(s.Installer)
	}
	p.readRelease()
	s.Cache = p.settings.get("cache").boolean()
	s.LoadBalancer = p.settings.get("loadBalancer").boolean()
	p.readImage(p.settings.get("image"))
	p.readSizes()
	p.readHardware()
	p.readAddons(p.settings.get("addons"))

	for _, id := range p.settings.get("skipChecks").items() {
		switch {
		case slices.Contains(CheckIDs(), id.text()):
			s.SkipChecks = append(s.SkipChecks, id.text())
		case len(id.document.problems) > maxProblems:
			// This problem will only be counted, so no memory is spent on its text.
			id.document.problems = append(id.document.problems, problem{line: id.line})
		default:
			id.fail("%s", notACheck(id.text()))
		}
	}
}

func (p *parser) readRelease() {
	s := p.spec
	s.source.installerSet = p.settings.get("installer").text() != ""
	if release := p.settings.get("release"); release.text() != "" {
		if _, err := selector.Parse(release.text()); err != nil {
			release.fail("%v", err)
		}
		_ = s.SetRelease(release.text())
	}
	mirror := p.settings.get("releaseMirror")
	if s.ReleaseMirror = Secret(oneLine(mirror)); s.ReleaseMirror != "" && !isWebAddress(string(s.ReleaseMirror)) {
		mirror.fail("is not an http or https URL; write the one that stands in for https://mirror.openshift.com/pub")
	}
}

// SetRelease replaces Release, as the flag does, unless the settings name an installer.
func (s *Spec) SetRelease(text string) error {
	wanted, err := selector.Parse(text)
	switch {
	case err != nil:
		return Invalidf("%s %w", show(text), err)
	case s.source != nil && s.source.installerSet:
		s.Notes = append(s.Notes, fmt.Sprintf("the release %s is not used, since virtshift.yaml names an installer", wanted))
	default:
		s.Release = wanted.String()
	}
	return nil
}

func isWebAddress(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}

func (p *parser) readImage(image field) {
	source, digest := image.get("source"), image.get("sha256")
	location := strings.TrimPrefix(oneLine(source), "file://")
	switch {
	case location == "":
		if digest.text() != "" {
			source.fail("is required with image.sha256; set it to the image's URL or path")
		}
	case !strings.Contains(location, "://"):
		if !filepath.IsAbs(location) && !strings.HasPrefix(location, "~/") {
			p.spec.source.relativeImage = location
		}
		location = p.path(location)
	case !isWebAddress(location):
		source.fail("is not an http or https URL; write one, or a path")
	}
	p.spec.Image = Image{Source: location, SHA256: strings.TrimPrefix(strings.ToLower(digest.text()), "sha256:")}
	if digest.text() != "" && !sha256Digest.MatchString(p.spec.Image.SHA256) {
		digest.fail("is not a SHA-256 digest; write the 64 hexadecimal digits that sha256sum prints")
	}
}

// ImageSourceIn is what Image.Source would be if the cluster's directory were at another path.
func (s *Spec) ImageSourceIn(dir string) string {
	if s.source == nil || s.source.relativeImage == "" {
		return s.Image.Source
	}
	return filepath.Join(dir, s.source.relativeImage)
}

func (p *parser) path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok && p.Home != "" {
		return filepath.Join(p.Home, rest)
	}
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(p.Dir, name)
}
