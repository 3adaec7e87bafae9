// Package admin is what the gcelb command asks of the cloud provider, and the answers that it gets.
// The answers are plain data, and their JSON is what the command prints with --output.
package admin

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Cloud is the commands of gce/internal, which cmd/gcelb cannot import. Each method reads the
// cluster and the cloud again. Only DeleteGarbage and HandBack write anything.
type Cloud interface {
	// RunChecks checks all that the controller needs. A failed check stops only those that depend on it.
	RunChecks(ctx context.Context, controllers OtherControllers) []Check
	// Plan returns what the controller would write.
	Plan(ctx context.Context, services Selection) (Plans, error)
	// Status traces load balancers.
	Status(ctx context.Context, services Selection, options StatusOptions) (Statuses, error)
	// Inspect returns a reader of single load balancers. It fails in a copy of a live cluster.
	Inspect(ctx context.Context) (Inspector, error)
	// ConfWarnings returns those about gce.conf. It reads nothing.
	ConfWarnings() []string
	// KeepsNEGs reports whether the controller keeps standalone NEGs for service. It reads nothing.
	KeepsNEGs(service *v1.Service) bool

	// HasID reports whether the connected cluster has this ID, or has lost one that may be this.
	HasID(ctx context.Context, clusterID string) (bool, error)
	// FindGarbage returns what the connected cluster has left behind or, if there is none, the one of clusterID.
	// With names, it returns only those load balancers. Each is a load balancer's name, or its Service's NAMESPACE/NAME.
	FindGarbage(ctx context.Context, clusterID string, names ...string) (Garbage, error)
	// DeleteGarbage deletes resources that the last FindGarbage returned, and calls deleted for each in turn.
	DeleteGarbage(ctx context.Context, garbage []Resource, deleted func(Resource)) error

	// PlanHandback returns what HandBack would do.
	PlanHandback(ctx context.Context, services Selection) (Plans, error)
	// HandBack returns Services to cloud-provider-gcp. One that fails does not stop the others.
	HandBack(ctx context.Context, services Selection, options HandbackOptions) error
}

// Settings say where the cluster's cloud is. What they leave out is learnt from its nodes.
type Settings struct {
	// Conf is a gce.conf, and may be empty.
	Conf []byte
	// ConfFromCluster is set if the operator did not supply Conf. It then has no say in where credentials are sent.
	ConfFromCluster bool
	// ConfWarnings are about the file that the controller made Conf from, if it did.
	ConfWarnings []string

	// These override Conf.
	Project, Region, Network, NetworkProject, Subnetwork, APIEndpoint string
	NodeTags                                                          []string
}

// OtherControllers are those that run besides gcelb's Service controller.
type OtherControllers struct {
	// Nodes and Routes are those of gcelb-ccm.
	Nodes, Routes bool
	// Services is set if another program may be serving the Services that have no class.
	Services bool
}

// HandbackOptions say how a handback deals with the controller and the operator.
type HandbackOptions struct {
	// Timeout is how long to wait for a controller to release the Services.
	Timeout time.Duration
	// ControllerRuns is set if one is known to. Its finalizer is then never removed for it.
	ControllerRuns bool
	// Progress reports what has happened to a Service. It is called concurrently.
	Progress func(service Name, message string)
}

// Site identifies a cluster and its place in the cloud.
type Site struct {
	// ClusterID is a placeholder if the cluster has no ID yet.
	ClusterID string `json:"clusterID"`
	Project   string `json:"project"`
	Region    string `json:"region"`
}

// Grade is the result of a Check.
type Grade string

// The grades.
const (
	Pass Grade = "pass"
	// Warn is for what limits some Services, or could not be verified.
	Warn Grade = "warn"
	Fail Grade = "fail"
	// Skip is for a check that depends on one that failed.
	Skip Grade = "skip"
)

// Check is one finding of gcelb doctor. A topic may have several.
type Check struct {
	Topic   string `json:"topic"`
	Grade   Grade  `json:"grade"`
	Finding string `json:"finding"`
	Fix     string `json:"fix,omitempty"`
}
