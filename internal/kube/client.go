// Package kube talks to a cluster's API servers at their planned addresses,
// with no help from the host's DNS and never through a proxy.
package kube

import (
	"context"
	"fmt"
	"net"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/virtshift/virtshift/cluster"
)

// Dialer connects from the libvirt host.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Client is safe for concurrent use.
type Client struct {
	config   *rest.Config
	balancer *balancer
	dynamic  dynamic.Interface
}

// New makes a client for the servers on the given nodes. It verifies them
// against the kubeconfig's CA and server name, and does not connect yet.
func New(kubeconfig []byte, nodes []cluster.Node, dial Dialer) (*Client, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, cluster.Invalidf("reading auth/kubeconfig: %w", err)
	}
	balancer, err := newBalancer(config, nodes, dial)
	if err != nil {
		return nil, cluster.Invalidf("reading auth/kubeconfig: %w", err)
	}
	config.TLSClientConfig, config.Transport, config.Proxy = rest.TLSClientConfig{}, balancer, nil
	config.UserAgent, config.WarningHandler = "virtshift", rest.NoWarnings{}
	config.QPS = -1 // The default of 5 a second would slow the approval of many workers.
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making the API client: %w", err)
	}
	return &Client{config: config, balancer: balancer, dynamic: client}, nil
}

// Config is for callers with clients of their own.
func (c *Client) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Close drops the connections that are not in use.
func (c *Client) Close() { c.balancer.close() }

// Ready returns the name of a node whose server says that it is ready.
func (c *Client) Ready(ctx context.Context) (string, error) {
	server, err := c.balancer.elect(ctx)
	if err != nil {
		return "", err
	}
	return server.node, nil
}

// Resource is a kind of object, and the Go type that it is read into.
type Resource[T any] struct {
	schema.GroupVersionResource
	// Namespace is empty for all namespaces, and for kinds that have none.
	Namespace string
	// Fields is a field selector for lists and watches.
	Fields string
	// OldVersion is what releases that lack Version serve instead.
	OldVersion string
}

// In limits a resource to a namespace.
func (r Resource[T]) In(namespace string) Resource[T] {
	r.Namespace = namespace
	return r
}

// Where limits a resource's lists and watches by a field selector.
func (r Resource[T]) Where(fields string) Resource[T] {
	r.Fields = fields
	return r
}

// Using calls do with the raw API of the resource, and again with that of its
// old version if the server does not know the new one.
func (r Resource[T]) Using(c *Client, do func(dynamic.ResourceInterface) error) error {
	err := do(c.dynamic.Resource(r.GroupVersionResource).Namespace(r.Namespace))
	if r.OldVersion != "" && apierrors.IsNotFound(err) {
		r.Version = r.OldVersion
		return do(c.dynamic.Resource(r.GroupVersionResource).Namespace(r.Namespace))
	}
	return err
}

// Get reads one object.
func (r Resource[T]) Get(ctx context.Context, c *Client, name string) (object T, err error) {
	err = r.Using(c, func(api dynamic.ResourceInterface) error {
		raw, err := api.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			object, err = decode[T](raw)
		}
		return err
	})
	return object, err
}

// List reads every object.
func (r Resource[T]) List(ctx context.Context, c *Client) (objects []T, err error) {
	err = r.Using(c, func(api dynamic.ResourceInterface) error {
		// In pages, because the untyped form of a thousand pods is tens of megabytes.
		for options := (metav1.ListOptions{FieldSelector: r.Fields, Limit: 50}); ; {
			page, err := api.List(ctx, options)
			if err != nil {
				return err
			}
			for i := range page.Items {
				object, err := decode[T](&page.Items[i])
				if err != nil {
					return err
				}
				objects = append(objects, object)
			}
			if options.Continue = page.GetContinue(); options.Continue == "" {
				return nil
			}
		}
	})
	return objects, err
}

// Delete removes an object, and counts an absent one as success.
func (r Resource[T]) Delete(ctx context.Context, c *Client, name string) error {
	err := r.Using(c, func(api dynamic.ResourceInterface) error { return api.Delete(ctx, name, metav1.DeleteOptions{}) })
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func decode[T any](raw *unstructured.Unstructured) (object T, err error) {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &object); err != nil {
		return object, fmt.Errorf("reading %s %s: %w", raw.GetKind(), raw.GetName(), err)
	}
	return object, nil
}
