// Package network makes a cluster's NAT network and its DNS records, proves the
// records against the network's own dnsmasq, and points the host's resolver at it.
package network
