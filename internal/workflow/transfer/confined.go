package transfer

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/virtshift/virtshift/internal/base/selector"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/workflow/project"
)

// answeringOptions are the options of dnsmasq that only give answers. Others can name files, or programs that it runs as root.
var answeringOptions = []string{"address", "server", "local", "rev-server", "cname", "host-record", "txt-record", "srv-host", "ptr-record", "mx-host", "dhcp-option", "dhcp-option-force"}

// checkAnswersOnly refuses a network or a kubeconfig that could read a file or run a program on the importing side.
func checkAnswersOnly(p *project.Project) error {
	for _, option := range p.Spec.DNSMasqOptions {
		if !slices.Contains(answeringOptions, option.Name) {
			return fmt.Errorf("its config has the dnsmasq option %s, and only these can travel: %s", option.Name, strings.Join(answeringOptions, ", "))
		}
	}
	if p.Assets == nil {
		return errors.New("it has no Ignition files")
	}
	// Only what travels is checked, so a login through a program does not prevent an export.
	kubeconfig, err := kube.WithoutLogins(p.Assets.Kubeconfig)
	if err != nil {
		return err
	}
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return errors.New("its kubeconfig cannot be parsed") // The parser's error may quote a key.
	}
	inline := !slices.ContainsFunc(clientcmd.GetConfigFileReferences(config), func(path *string) bool { return *path != "" })
	for _, user := range config.AuthInfos {
		inline = inline && user.Exec == nil && user.AuthProvider == nil
	}
	if !inline {
		return errors.New("its kubeconfig names a file or a program")
	}
	return nil
}

// checkConfined also refuses the paths that an export leaves out of virtshift.yaml.
func checkConfined(p *project.Project) error {
	outside := func(path string) bool { return filepath.Dir(path) != filepath.Join(p.Dir, "apply") }
	if p.Spec.Image.Source != "" || p.Spec.Installer != "openshift-install" || p.Spec.ReleaseMirror != "" || len(p.Spec.SkipChecks) > 0 || slices.ContainsFunc(p.Spec.Addons.Apply, outside) {
		return fmt.Errorf("its %s names a file of this host, or sets releaseMirror or skipChecks", project.SettingsFile)
	}
	if wanted, _ := selector.Parse(p.Spec.Release); wanted.Image != "" {
		return fmt.Errorf("its %s names a release image", project.SettingsFile)
	}
	return checkAnswersOnly(p)
}
