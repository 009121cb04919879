package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

const tableVersion = 1

var errNewerTable = errors.New("was written by a newer virtshift; run that version's service")

type storedTable struct {
	Version  int     `json:"version"`
	Clusters []entry `json:"clusters"`
}

// tablePath is beside the certificates, which last as long as the clusters do.
func (p Paths) tablePath() string { return filepath.Join(p.Certificates, "table.json") }

func loadTable(path string) ([]entry, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	entries, err := parseTable(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return entries, nil
}

func parseTable(data []byte) ([]entry, error) {
	var stored storedTable
	err := json.Unmarshal(data, &stored)
	switch {
	case stored.Version > tableVersion:
		return nil, errNewerTable
	case err != nil || stored.Version < 1 || slices.ContainsFunc(stored.Clusters, func(e entry) bool { return !e.CIDR.IsValid() }):
		return nil, errors.New("is damaged")
	}
	return stored.Clusters, nil
}

func storeTable(path string, entries []entry) error {
	data, err := json.MarshalIndent(storedTable{Version: tableVersion, Clusters: entries}, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// libvirtURIs begin with the read-only sockets, which need no privilege.
var libvirtURIs = []string{
	"network:///system?socket=/run/libvirt/virtnetworkd-sock-ro",
	cluster.DefaultURI + "?socket=/run/libvirt/libvirt-sock-ro",
	cluster.DefaultURI,
}

// adoptClusters gives a service that has no table its first, so that an upgrade from a version which stored none interrupts
// no cluster. It is the service's only use of libvirt. Where SELinux forbids it, the next command hands the table over.
func (s *server) adoptClusters(ctx context.Context) error {
	ticket := s.drawTicket()
	var failures error
	for _, uri := range libvirtURIs {
		libvirt, err := hypervisor.Connect(ctx, host.Local{}, uri)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		records, err := readRecords(ctx, libvirt)
		libvirt.Close()
		if err != nil {
			return err
		}
		records.Ticket = ticket
		_, err = s.takeOver(ctx, records)
		return err
	}
	return failures
}
