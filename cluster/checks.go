package cluster

import (
	"fmt"
	"slices"
)

// CheckIDs lists the preflight checks, in the order in which they are reported.
func CheckIDs() []string {
	return []string{
		"virtualization", "cpu", "firmware", "memory", "sizing", "disk-space", "disk-latency", "storage-access",
		"libvirt", "polkit", "dnsmasq", "forwarding", "ipv6", "firewall", "nwfilter", "subnet", "names",
		"host-dns", "upstream-dns", "cache", "load-balancer",
		"clock", "installer", "pull-secret", "release-image", "ssh-key", "ignition", "manifests", "records", "ports",
	}
}

// ValidateCheckIDs refuses an id that CheckIDs lacks, and suggests the nearest.
func ValidateCheckIDs(ids []string) error {
	for _, id := range ids {
		if !slices.Contains(CheckIDs(), id) {
			return Invalidf("%s %s", show(id), notACheck(id))
		}
	}
	return nil
}

func notACheck(id string) string {
	return fmt.Sprintf("is not a check%s The checks are %s", didYouMean(id, CheckIDs()), list(CheckIDs()))
}
