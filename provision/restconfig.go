package provision

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"
)

// RESTConfig returns the administrator's client-go configuration for a running
// cluster. It needs no DNS, and reaches a remote host's cluster through the SSH
// connection, which stays open until release is called.
func RESTConfig(ctx context.Context, options Options) (config *rest.Config, release func(), err error) {
	s, err := open(ctx, options, reading)
	if err != nil {
		return nil, nil, err
	}
	client, err := s.kube()
	if err == nil {
		defer client.Close()
		config, err = client.Config(ctx)
	}
	if err != nil {
		s.close()
		return nil, nil, fmt.Errorf("reaching the API of cluster %s: %w", s.rec.Plan.Name, err)
	}
	return config, s.close, nil
}
