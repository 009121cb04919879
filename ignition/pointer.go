package ignition

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/virtshift/virtshift/cluster"
)

// WithPointer returns the assets with worker.ign's way to the config server,
// and the CA that it trusts there, taken from a fresher pointer config.
// Whatever else the user has put in worker.ign stays.
func (a *Assets) WithPointer(pointer []byte) (*Assets, error) {
	old := a.configs[cluster.RoleWorker]
	fresh, err := parseConfig(pointer)
	if err != nil {
		return nil, fmt.Errorf("the pointer config %w", err)
	}
	if fresh.version != old.version {
		return nil, fmt.Errorf("the pointer config has spec %s, and the boot image is known to read only %s", fresh.version, old.version)
	}
	merged, from := object{}, object{}
	if err := errors.Join(json.Unmarshal(old.raw, &merged), json.Unmarshal(fresh.raw, &from)); err != nil {
		return nil, err
	}
	merged["ignition"] = from["ignition"]
	assets := *a
	assets.configs = maps.Clone(a.configs)
	assets.configs[cluster.RoleWorker], err = parseConfig(encode(merged))
	return &assets, err
}
