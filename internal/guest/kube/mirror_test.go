package kube

import (
	"context"
	"fmt"
	"net/http"
	"testing"
)

func TestAMirrorWatchesUnlessItsClientPolls(t *testing.T) {
	for _, polls := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		isWatch := make(chan bool)
		client := clientOf(t, func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path == "/readyz" {
				return
			}
			select {
			case isWatch <- request.URL.Query().Has("watch"):
			case <-ctx.Done():
			}
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"resourceVersion": "1"}, "items": []}`)
		})
		client.Polls = polls
		Nodes.Mirror(ctx, client, nil)
		if first, second := <-isWatch, <-isWatch; first || second == polls {
			t.Errorf("with Polls %t, the first request is a watch: %t, and the second: %t", polls, first, second)
		}
		cancel()
	}
}
