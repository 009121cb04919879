// Package kube talks to a cluster's API servers at their planned addresses,
// with no help from the host's DNS and never through a proxy.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/virtshift/virtshift/cluster"
)

// Dialer connects to a node's address. It is the DialContext method of the cluster's network.Dialer, or a tunnel through a node.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Client talks to a cluster's API as its administrator. It is safe for concurrent use.
type Client struct {
	// Polls makes each Mirror list its objects repeatedly in place of watching them. That spares the server the watches of a check which
	// is expected to pass at its first look. Set Polls before the client is used.
	Polls bool

	config   *rest.Config
	dial     Dialer
	balancer *balancer
	refusals *refusals
	dynamic  dynamic.Interface
	rest     rest.Interface
}

// New makes the administrator's client for the servers on the given nodes. It verifies
// them against the kubeconfig's CA and server name, and does not connect yet.
func New(kubeconfig []byte, nodes []cluster.Node, dial Dialer) (*Client, error) {
	config, err := AdminConfig(kubeconfig)
	if err != nil {
		return nil, cluster.Invalidf("reading auth/kubeconfig: %w", err)
	}
	balancer, err := newBalancer(config, nodes, dial)
	if err != nil {
		return nil, cluster.Invalidf("reading auth/kubeconfig: %w", err)
	}
	original := rest.CopyConfig(config)
	refusals := &refusals{balancer: balancer, anonymous: isAnonymous(config)}
	config.TLSClientConfig, config.Transport, config.Proxy = rest.TLSClientConfig{}, refusals, nil
	config.UserAgent, config.WarningHandler = "virtshift", rest.NoWarnings{}
	config.QPS = -1 // The default of 5 a second would slow the approval of many workers.
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	if err != nil {
		return nil, fmt.Errorf("making the API client: %w", err)
	}
	return &Client{config: original, dial: dial, balancer: balancer, refusals: refusals, dynamic: dynamic.New(client), rest: client}, nil
}

func isAnonymous(config *rest.Config) bool {
	return len(config.CertData) == 0 && config.CertFile == "" && config.BearerToken == "" && config.BearerTokenFile == "" &&
		config.ExecProvider == nil && config.AuthProvider == nil
}

// NewFromNode is New for a kubeconfig that was read from a node. It keeps only inline certificates and keys, because other entries could
// read this machine's files or run its programs.
func NewFromNode(kubeconfig []byte, nodes []cluster.Node, dial Dialer) (*Client, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, errors.New("the node's kubeconfig cannot be parsed") // The parser's error may quote a key.
	}
	for name, server := range config.Clusters {
		config.Clusters[name] = &api.Cluster{
			Server: server.Server, TLSServerName: server.TLSServerName, CertificateAuthorityData: server.CertificateAuthorityData,
		}
	}
	for name, user := range config.AuthInfos {
		config.AuthInfos[name] = &api.AuthInfo{ClientCertificateData: user.ClientCertificateData, ClientKeyData: user.ClientKeyData}
	}
	if kubeconfig, err = clientcmd.Write(*config); err != nil {
		return nil, err
	}
	return New(kubeconfig, nodes, dial)
}

// Config returns a configuration for callers that build their own clients. It names one ready server by its address, because exec and
// port forwarding ignore a custom transport and so cannot use the balancer.
func (c *Client) Config(ctx context.Context) (*rest.Config, error) {
	server, err := c.balancer.ready(ctx)
	if err != nil {
		return nil, err
	}
	config := rest.CopyConfig(c.config)
	address, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	config.ServerName = cmp.Or(config.ServerName, address.Hostname())
	config.Host = "https://" + net.JoinHostPort(server.node.IP.String(), cmp.Or(address.Port(), "443"))
	config.Dial, config.Proxy = c.dial, func(*http.Request) (*url.URL, error) { return nil, nil }
	return config, nil
}

// Close drops the connections that are not in use.
func (c *Client) Close() {
	for _, server := range c.balancer.servers {
		server.transport.CloseIdleConnections()
	}
}

// Ready returns the name of a node whose server says that it is ready.
func (c *Client) Ready(ctx context.Context) (string, error) {
	server, err := c.balancer.ready(ctx)
	if err != nil {
		return "", err
	}
	return server.node.Name, nil
}

// KubeletHealth checks a kubelet's health through the API server, which verifies that the API server can reach the kubelet.
func (c *Client) KubeletHealth(ctx context.Context, node string) error {
	return c.rest.Get().AbsPath("/api/v1/nodes", node, "proxy/healthz").MaxRetries(0).Do(ctx).Error()
}
