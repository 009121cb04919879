package release

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/virtshift/virtshift/internal/base/selector"
)

// lookUpTimeout keeps a host with no network from waiting long for each server.
const lookUpTimeout = 10 * time.Second

// FetchOC returns the path of the oc of a release that a cluster reports, and first fetches that oc if the cache lacks it.
// It tries the version's published archive, and then the release image, which is the only source for a nightly build.
func (s Store) FetchOC(ctx context.Context, version, image string) (string, error) {
	entries := s.List()
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Version == version && exists(s.OC(e.Release)) }); i >= 0 {
		return s.OC(entries[i].Release), nil
	}
	var failures []error
	for _, wanted := range exactSelectors(version, image) {
		path, err := s.lookUpAndFetchOC(ctx, wanted)
		if err == nil {
			return path, nil
		}
		failures = append(failures, err)
	}
	if failures == nil {
		return "", errors.New("the cluster names neither a published version nor a release image")
	}
	return "", errors.Join(failures...)
}

// exactSelectors never takes the version for an image, so a caller that gives no image gets only a published program.
func exactSelectors(version, image string) (selectors []selector.Selector) {
	if wanted, err := selector.Parse(version); err == nil && wanted.Version != "" {
		selectors = append(selectors, wanted)
	}
	if wanted, err := selector.Parse(image); err == nil && wanted.Image != "" {
		selectors = append(selectors, wanted)
	}
	return selectors
}

func (s Store) lookUpAndFetchOC(ctx context.Context, wanted selector.Selector) (string, error) {
	lookUpCtx := ctx
	// Looking into an image downloads a layer, which takes as long as it takes.
	if wanted.Image == "" {
		var cancel context.CancelFunc
		lookUpCtx, cancel = context.WithTimeout(ctx, lookUpTimeout)
		defer cancel()
	}
	r, err := s.lookUp(lookUpCtx, wanted)
	if err != nil {
		return "", err
	}
	return s.OC(r), s.fetchInTurn(ctx, r, "oc", oc)
}
