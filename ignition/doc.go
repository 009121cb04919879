// Package ignition drives openshift-install, inspects the assets that it or
// the user made, and derives each node's Ignition config from them.
package ignition
