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
	// watchSeconds bounds how long a server that has lost etcd can keep us on an open, silent watch.
	watchSeconds int64 = 120
)

var errNotListed = errors.New("waiting for the API's answer")

// Mirror is a live copy of a resource's objects.
//
// It is not an informer for two reasons. Those back off for up to a minute,
// while in an install the API and each resource are absent for long and wanted
// at once. And they keep serving what they last saw when the API is down.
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
			err := r.Using(c, func(api dynamic.ResourceInterface) error { return m.follow(ctx, api, r.selectors, update) })
			if err != nil && ctx.Err() == nil {
				update(func() { m.objects, m.err = nil, err })
			}
			return false, nil
		})
	}()
	return m
}

// Objects returns the objects sorted by name, or why they are not known now.
func (m *Mirror[T]) Objects() ([]T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	objects := make([]T, 0, len(m.objects))
	for _, key := range slices.Sorted(maps.Keys(m.objects)) {
		objects = append(objects, m.objects[key])
	}
	return objects, m.err
}

func (m *Mirror[T]) follow(ctx context.Context, api dynamic.ResourceInterface, selectors metav1.ListOptions, update func(func())) error {
	listCtx, cancel := context.WithTimeout(ctx, listTimeout)
	objects := map[string]T{}
	version, err := listPages(listCtx, api, selectors, func(key string, object T) { objects[key] = object })
	cancel()
	if err != nil {
		return err
	}
	update(func() { m.objects, m.err = objects, nil })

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
			return nil // An expired version or a restarting server. The next list tells which.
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
