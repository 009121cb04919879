package kube

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/virtshift/virtshift/internal/base/poll"
)

const (
	relistInterval = 500 * time.Millisecond
	listTimeout    = 30 * time.Second
	// watchSeconds limits each watch, because a server that has lost etcd keeps a watch open and sends nothing.
	watchSeconds int64 = 120
)

// errNotListed says that the Kubernetes API has not yet answered the first request to list the watched objects.
var errNotListed = errors.New("waiting for the API's answer")

// Mirror is a live copy of a resource's objects.
//
// A client-go informer would not do, for two reasons. Informers back off for up to a minute, but during an install the API and its
// resources are missing for a long time, and must be noticed as soon as they appear. Informers also keep serving old objects while the API
// is down.
type Mirror[T any] struct {
	mu      sync.Mutex
	objects map[string]T
	err     error
}

// Mirror follows the resource until ctx ends, listing again whenever its watch
// ends. After each change it signals changed, without blocking.
func (r Resource[T]) Mirror(ctx context.Context, c *Client, changed chan<- struct{}) *Mirror[T] {
	m := &Mirror[T]{err: errNotListed}
	update := func(change func()) {
		m.mu.Lock()
		change()
		m.mu.Unlock()
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	go func() {
		_ = poll.Until(ctx, relistInterval, func() (bool, error) {
			err := r.Using(c, func(api dynamic.ResourceInterface) error {
				version, err := m.list(ctx, api, r.selectors, update)
				if err != nil || c.Polls {
					return err
				}
				return m.watch(ctx, api, r.selectors, version, update)
			})
			if err != nil && ctx.Err() == nil {
				update(func() { m.objects, m.err = nil, err })
			}
			return false, nil
		})
	}()
	return m
}

// Objects returns the objects sorted by name, or the error that keeps them from being read now.
func (m *Mirror[T]) Objects() ([]T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	objects := make([]T, 0, len(m.objects))
	for _, key := range slices.Sorted(maps.Keys(m.objects)) {
		objects = append(objects, m.objects[key])
	}
	return objects, m.err
}

// list replaces the mirror's objects, and returns their resource version.
func (m *Mirror[T]) list(
	ctx context.Context, api dynamic.ResourceInterface, selectors metav1.ListOptions, update func(func()),
) (version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	objects := map[string]T{}
	version, err = listPages(ctx, api, selectors, func(key string, object T) { objects[key] = object })
	if err != nil {
		return "", err
	}
	update(func() { m.objects, m.err = objects, nil })
	return version, nil
}

// watch applies the changes that follow a resource version, until the watch ends.
func (m *Mirror[T]) watch(
	ctx context.Context, api dynamic.ResourceInterface, selectors metav1.ListOptions, version string, update func(func()),
) error {
	selectors.ResourceVersion, selectors.TimeoutSeconds = version, new(watchSeconds)
	watcher, err := api.Watch(ctx, selectors)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		raw, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type == watch.Error {
			return nil // The resource version has expired, or the server is restarting. The caller lists again.
		}
		object, err := decode[T](raw)
		if err != nil {
			return err
		}
		update(func() {
			if event.Type == watch.Deleted {
				delete(m.objects, key(raw))
			} else {
				m.objects[key(raw)] = object
			}
		})
	}
	return nil
}

func key(object *unstructured.Unstructured) string {
	return object.GetNamespace() + "/" + object.GetName()
}
