package cluster

import (
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"
)

// PortableSettings rewrites a valid virtshift.yaml without the keys that name a host or its
// files, and with other paths in addons.apply. Keys can be added to the result as lines.
func PortableSettings(settings File, apply []string) ([]byte, error) {
	top := readDocument(settings, false).top()
	portable := mappingOf(top).without("uri", "storagePath", "installer", "image", "releaseMirror", "skipChecks").with("apiVersion", textNode(settingsVersion))
	if addons := top.get("addons"); addons.is(yaml.MappingNode) {
		paths := listNode()
		for _, path := range apply {
			paths.Content = append(paths.Content, textNode(path))
		}
		portable = portable.with("addons", mappingOf(addons).with("apply", paths).node())
	}
	return yaml.Marshal(portable.node())
}

// WithoutReleaseImage drops the release from a virtshift.yaml if it is an image. Any other file is returned as it is.
func WithoutReleaseImage(settings File) ([]byte, error) {
	top := readDocument(settings, false).top()
	if !strings.Contains(top.get("release").text(), "/") {
		return settings.Data, nil
	}
	return yaml.Marshal(mappingOf(top).without("release").with("apiVersion", textNode(settingsVersion)).node())
}

// PullSecretOf reads the pull secret of an install-config.yaml, and is empty if the file has none.
func PullSecretOf(installConfig File) Secret {
	return Secret(readPullSecret(readDocument(installConfig, true).top().get("pullSecret")))
}

// WithPullSecret rewrites an install-config.yaml with another pull secret.
func WithPullSecret(installConfig File, secret Secret) ([]byte, error) {
	top := mappingOf(readDocument(installConfig, true).top())
	if top == nil {
		return nil, errors.New("its install-config.yaml cannot be parsed")
	}
	return yaml.Marshal(top.with("pullSecret", textNode(string(secret))).node())
}
