package admin

import "slices"

// Garbage is what a cluster has left behind.
type Garbage struct {
	Site
	Orphans []Orphan `json:"orphans"`
	// NEGs are the standalone NEGs of Services that are gone.
	NEGs []Orphan `json:"negs,omitempty"`
	// Shared are the cluster's shared resources that only Orphans, or nothing, use.
	Shared []Resource `json:"shared,omitempty"`
	// Unplaced are global resources whose load balancer has nothing in this project and region.
	// It may be serving elsewhere, so they are garbage only if the operator says so.
	Unplaced []Resource `json:"unplaced,omitempty"`
	// KeptAddresses outlived their Services on purpose. One is deleted only when it is named.
	KeptAddresses []KeptAddress `json:"keptAddresses,omitempty"`
	// Kept says what else was found, and why it is not garbage.
	Kept []string `json:"kept,omitempty"`
	// Routes lead to VMs that are gone. Nothing ties a route to a cluster's ID, so they are only listed.
	Routes []Route `json:"routes,omitempty"`
	// LiveVMs are set if the cluster's Services could not be read, yet its backends still exist.
	LiveVMs []string `json:"liveVMs,omitempty"`
	// OtherClusters are the IDs of the other clusters that have resources in the project.
	OtherClusters []string `json:"otherClusters,omitempty"`
}

// Resources returns all that is certainly garbage.
func (g Garbage) Resources() []Resource {
	var all []Resource
	for _, orphan := range slices.Concat(g.Orphans, g.NEGs) {
		all = append(all, orphan.Resources...)
	}
	return append(all, g.Shared...)
}

// Orphan is a load balancer, or a set of standalone NEGs, whose Service is gone.
type Orphan struct {
	Name string `json:"name"`
	// Service is the namespace and name that its Service had, if they were recorded.
	Service string `json:"service,omitempty"`
	// Evidence is what ties it to the cluster.
	Evidence  string     `json:"evidence"`
	Resources []Resource `json:"resources"`
}

// KeptAddress is an address that stays reserved for the next Service of a name.
type KeptAddress struct {
	Resource
	Name    string `json:"name"`
	Service string `json:"service"`
}

// Route is a VPC route to a node's pods.
type Route struct {
	Name    string `json:"name"`
	Network string `json:"network"`
	Range   string `json:"range"`
	VM      string `json:"vm"`
}

// Resource is a Compute Engine resource.
type Resource struct {
	// Title is its kind and name.
	Title string `json:"title"`
	URL   string `json:"url"`
	IP    string `json:"ip,omitempty"`
}
