package provision

import (
	"context"

	"github.com/virtshift/virtshift/cluster"
)

type noMonitor struct{}

func (noMonitor) Fatal() <-chan struct{}  { return nil }
func (noMonitor) Stop() []cluster.Finding { return nil }

func (s *session) monitor(context.Context) noMonitor { return noMonitor{} }

func (s *session) explain(error) []cluster.Finding { return nil }
