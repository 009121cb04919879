package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

// fieldManager is the owner of what virtshift writes, in managedFields.
const fieldManager = "virtshift"

// ErrNotServed says that the API does not have a kind, or not yet.
var ErrNotServed = errors.New("the cluster does not serve")

// Create makes a new object, and returns it as the server has stored it.
func (r Resource[T]) Create(ctx context.Context, c *Client, object *T) (created T, err error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return created, err
	}
	err = r.Using(c, func(api dynamic.ResourceInterface) error {
		raw, err := api.Create(ctx, &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{FieldManager: fieldManager})
		if err != nil {
			return err
		}
		created, err = decode[T](raw)
		return err
	})
	return created, err
}

// DeleteAll removes every object that the resource's selectors match.
func (r Resource[T]) DeleteAll(ctx context.Context, c *Client) error {
	return r.Using(c, func(api dynamic.ResourceInterface) error {
		return api.DeleteCollection(ctx, metav1.DeleteOptions{}, r.selectors)
	})
}

// Apply writes an object by server-side apply, and takes over fields that others have set.
func (r Resource[T]) Apply(ctx context.Context, c *Client, object *T) (changed bool, err error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return false, err
	}
	err = r.Using(c, func(api dynamic.ResourceInterface) (err error) {
		changed, err = apply(ctx, api, &unstructured.Unstructured{Object: fields})
		return err
	})
	return changed, err
}

// Apply is Resource.Apply for an object of any kind. One that needs a namespace and names none goes to default.
func (c *Client) Apply(ctx context.Context, object *unstructured.Unstructured) (changed bool, err error) {
	kind := object.GroupVersionKind()
	root := "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	var served metav1.APIResourceList
	text, err := c.rest.Get().AbsPath(path.Join(root, kind.Group, kind.Version)).MaxRetries(0).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(text, &served)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind != kind.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		object = object.DeepCopy()
		if !resource.Namespaced {
			object.SetNamespace("")
		} else if object.GetNamespace() == "" {
			object.SetNamespace(metav1.NamespaceDefault)
		}
		return apply(ctx, c.dynamic.Resource(kind.GroupVersion().WithResource(resource.Name)).Namespace(object.GetNamespace()), object)
	}
	return false, fmt.Errorf("%w the kind %s of %s", ErrNotServed, kind.Kind, kind.GroupVersion())
}

func apply(ctx context.Context, api dynamic.ResourceInterface, object *unstructured.Unstructured) (changed bool, err error) {
	before, err := api.Get(ctx, object.GetName(), metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	after, err := api.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return err == nil && (before == nil || before.GetResourceVersion() != after.GetResourceVersion()), err
}

// Merge applies a JSON merge patch. With a resourceVersion in it, it fails if the object has changed since.
func (r Resource[T]) Merge(ctx context.Context, c *Client, name string, patch any) error {
	text, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return r.Using(c, func(api dynamic.ResourceInterface) error {
		_, err := api.Patch(ctx, name, types.MergePatchType, text, metav1.PatchOptions{FieldManager: fieldManager, FieldValidation: metav1.FieldValidationStrict})
		return err
	})
}
