package project

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Files are an existing cluster's, as this machine has them.
type Files struct {
	// Dir is where they are, or failing that where the record says.
	Dir string
	// Assets are those that the nodes were given. If they are nil, Err says why.
	Assets *ignition.Assets
	Err    error
}

// FilesOf looks for a cluster's files in its recorded directory, and then in
// one to which that may have been moved.
func FilesOf(state *record.State, otherDir string) *Files {
	files := filesIn(state, state.Dir)
	dir, err := ResolveDir(otherDir)
	if err != nil || dir == state.Dir {
		return files
	}
	if recorded, _ := filepath.EvalSymlinks(state.Dir); recorded == dir {
		return filesIn(state, dir)
	}
	if files.Assets == nil && state.Booted() {
		// To have the very Ignition files is to have the cluster's keys.
		if _, name, _, _ := Identify(dir, cluster.DefaultURI); name == state.Plan.Name {
			if moved := filesIn(state, dir); moved.Assets != nil {
				return moved
			}
		}
	}
	return files
}

func filesIn(state *record.State, dir string) *Files {
	denied := false
	for _, load := range []func(string) (*ignition.Assets, error){ignition.Load, ignition.LoadGenerated} {
		switch assets, err := load(dir); {
		case errors.Is(err, fs.ErrPermission):
			denied = true
		case err != nil:
		case state.Booted() && assets.Fingerprint() != state.Assets:
			return &Files{Dir: dir, Err: fault.Invalid("the Ignition files in %s are not those that the nodes of cluster %s booted from", assets.Dir, state.Plan.Name).Remedy("put that run's files back")}
		default:
			return &Files{Dir: dir, Assets: assets}
		}
	}
	if denied {
		return &Files{Dir: dir, Err: fault.Invalid("the Ignition files of cluster %s in %s cannot be read: %w", state.Plan.Name, dir, fs.ErrPermission).
			Remedy("run the command as their owner, or name a copy that you can read with --dir")}
	}
	return &Files{Dir: dir, Err: fault.Invalid("the Ignition files of cluster %s are gone from %s", state.Plan.Name, dir).Remedy("put them back or, if the directory has moved, name it with --dir")}
}

// Kubeconfig is nil if the cluster has none here.
func (f *Files) Kubeconfig() []byte {
	if f.Assets == nil {
		return nil
	}
	return f.Assets.Kubeconfig
}

// SSHKey is nil if the cluster has none here.
func (f *Files) SSHKey() []byte {
	if f.Assets == nil {
		return nil
	}
	return f.Assets.SSHKey
}

// InstallerLog is where the installer has logged, and empty if the cluster has no assets here.
func (f *Files) InstallerLog() string {
	if f.Assets == nil {
		return ""
	}
	return filepath.Join(f.Assets.Dir, ".openshift_install.log")
}

// NeedKubeconfig says why the cluster's API cannot be used from here, or is nil.
func (f *Files) NeedKubeconfig() error {
	if f.Assets == nil || f.Assets.Kubeconfig != nil {
		return f.Err
	}
	return fault.Invalid("%s has no auth/kubeconfig, without which only the stages up to ssh can be had", f.Dir).Remedy("put the installer's auth/ there")
}

// API makes a client for the API servers of a plan.
func (f *Files) API(plan cluster.Plan, h host.Host) (*kube.Client, error) {
	if err := f.NeedKubeconfig(); err != nil {
		return nil, err
	}
	return kube.New(f.Assets.Kubeconfig, plan.APINodes(), h.Dial)
}
