// Package parallel runs calls concurrently and collects their results.
package parallel

import (
	"errors"
	"sync"
)

// Each calls do for every item at once. Unlike an errgroup it lets every call
// finish, and returns each distinct error in the order of the items.
func Each[T any](items []T, do func(T) error) error {
	_, err := Map(items, func(item T) (struct{}, error) { return struct{}{}, do(item) })
	return err
}

// Map is Each for calls that have a result. It returns the results in the order of the items.
func Map[T, R any](items []T, do func(T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	failures := make([]error, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { results[i], failures[i] = do(item) })
	}
	calls.Wait()
	seen := map[string]bool{}
	for i, err := range failures {
		if err == nil {
			continue
		}
		if seen[err.Error()] {
			failures[i] = nil
		}
		seen[err.Error()] = true
	}
	return results, errors.Join(failures...)
}

// Start runs a call in the background, and returns a function that waits for the call's results. That function may be called many times.
func Start[R any](call func() (R, error)) (wait func() (R, error)) {
	var result R
	var err error
	var running sync.WaitGroup
	running.Go(func() { result, err = call() })
	return func() (R, error) {
		running.Wait()
		return result, err
	}
}
