// Package session connects the gcelb command to a cluster and its cloud. It plans with the
// controller's own provider and engine, so that the command shows what the controller would do.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/clusterid"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

const (
	// placeholderID is shown for the ID that the controller has yet to create.
	placeholderID = "<cluster-id>"
	// parallelism bounds the Services or resources that are worked on at once.
	parallelism = 16
)

// Connector opens Sessions. It is not safe for concurrent use.
type Connector struct {
	// Kube is nil if there is no cluster.
	Kube     kubernetes.Interface
	Settings admin.Settings
	Options  flags.LoadBalancers

	// access is nil until SignIn. All sessions then share its client.
	access *Access
}

// Session is one reading of the cluster and its cloud.
type Session struct {
	*provider.Provider
	Engine *apply.Engine
	// HasID is false if Cluster.ID is a placeholder, or one that the controller has yet to recover.
	HasID bool
	// NotOwner says why the controller would change nothing, as in a copy of a live cluster, or is nil.
	NotOwner error
	// Nodes are all of the cluster's, whether or not they are backends.
	Nodes []*v1.Node
	// EndpointSlices are keyed by their Service.
	EndpointSlices map[admin.Name][]*discoveryv1.EndpointSlice

	kube kubernetes.Interface
	// class is the spec.loadBalancerClass that the controller serves.
	class string
	// namespaces are keyed by name. They are read only under --public-namespaces.
	namespaces map[string]*v1.Namespace
	// pods are keyed by namespace and name. They are read only for Services with standalone NEGs.
	pods map[string]map[string]*v1.Pod
}

// Role says how a Session treats the resources that are shared with cloud-provider-gcp.
type Role uint8

const (
	// AsController manages them only if the controller's flags say so.
	AsController Role = iota
	// AsSoleController always manages them. It is for commands that write, and fails in a copy of a live cluster.
	AsSoleController
)

// Open reads the cluster and its cloud.
func (c *Connector) Open(ctx context.Context, role Role) (*Session, error) {
	if c.Kube == nil {
		return nil, errors.New("there is no Kubernetes cluster to read")
	}
	all, err := admin.ListNodes(ctx, c.Kube)
	if err != nil {
		return nil, err
	}
	access, err := c.SignIn(ctx)
	if err != nil {
		return nil, err
	}
	cfg, err := access.Locate(ctx, all)
	if err != nil {
		return nil, err
	}
	p, err := provider.New(ctx, access.Client, cfg, c.Options)
	if err != nil {
		return nil, err
	}
	if role == AsSoleController {
		p.Cluster.BesideUpstream = false
	}
	id, _, err := clusterid.Read(ctx, c.Kube)
	if err != nil {
		return nil, err
	}
	s := c.NewSession(ctx, p, id, all)
	if err := s.ReadLoadBalancers(ctx); err != nil {
		return nil, err
	}
	if role == AsSoleController && s.NotOwner != nil {
		return nil, errors.New(diag.OneLine(s.NotOwner))
	}
	return s, s.ReadVMs(ctx)
}

// NewSession returns a Session that has read nothing yet. clusterID is empty if the cluster has none.
func (c *Connector) NewSession(ctx context.Context, p *provider.Provider, clusterID string, all []*v1.Node) *Session {
	p.Cluster.ID = naming.ClusterID(cmp.Or(clusterID, placeholderID))
	return &Session{
		Provider: p,
		Engine:   apply.New(ctx, p.Client, p.CacheScope(), p.Locator),
		HasID:    clusterID != "",
		Nodes:    all,
		kube:     c.Kube,
		class:    c.Options.Class,
		pods:     map[string]map[string]*v1.Pod{},
	}
}

// ReadVMs finds the VMs of the nodes that can be backends.
func (s *Session) ReadVMs(ctx context.Context) error {
	// Only the controller knows when a node's draining ends, so this sees them as one that has just started does.
	draining := xslices.Filter(s.Nodes, func(node *v1.Node) bool { return s.DrainingTimeout() > 0 && !eligible.Node(node) })
	if s.ServesNEGs() {
		s.Engine.Nodes.SetExcluded(xslices.Filter(s.Nodes, func(node *v1.Node) bool { return !eligible.Node(node) }))
	}
	if _, err := s.Engine.Nodes.Set(ctx, xslices.Filter(s.Nodes, eligible.Node), draining...); err != nil {
		return err
	}
	current, _ := s.Engine.Nodes.Current()
	return current.UnreadErr()
}

// ReadLoadBalancers lists the cloud's resources, and the EndpointSlices that their backends depend on.
func (s *Session) ReadLoadBalancers(ctx context.Context) error {
	list, err := s.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing EndpointSlices: %w", err)
	}
	s.EndpointSlices = map[admin.Name][]*discoveryv1.EndpointSlice{}
	for _, slice := range xslices.Pointers(list.Items) {
		name := admin.Name(eligible.ServiceOf(slice))
		s.EndpointSlices[name] = append(s.EndpointSlices[name], slice)
	}
	if err := s.readNamespaces(ctx); err != nil {
		return err
	}
	if err := s.ReadClusterUID(ctx, s.kube); err != nil {
		return err
	}
	objects := provider.Objects{Nodes: s.Nodes}
	if objects.Services, err = admin.ListServices(ctx, s.kube); err != nil {
		return err
	}
	if !s.HasID {
		lost, err := s.FindLostID(ctx, objects)
		if err != nil {
			return err
		}
		s.Cluster.ID = naming.ClusterID(cmp.Or(lost, placeholderID))
	}
	if err := s.Engine.Refresh(ctx, 0); err != nil {
		return err
	}
	s.NotOwner = s.CheckNotCopy(ctx, &provider.CopyCheck{}, s.Engine, func() provider.Objects { return objects })
	return nil
}

// LostID returns the ID that the controller would recover, or "" if the cluster has one or needs a new one.
func (s *Session) LostID() naming.ClusterID {
	if s.HasID || s.Cluster.ID == placeholderID {
		return ""
	}
	return s.Cluster.ID
}

func (s *Session) readNamespaces(ctx context.Context) error {
	if !s.NeedsNamespaces() {
		return nil
	}
	list, err := s.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing Namespaces for --public-namespaces: %w", err)
	}
	s.namespaces = map[string]*v1.Namespace{}
	for _, namespace := range xslices.Pointers(list.Items) {
		s.namespaces[namespace.Name] = namespace
	}
	return nil
}

// namespaceOf takes a Namespace that does not exist yet, as a file may name one, to be created without labels.
func (s *Session) namespaceOf(service *v1.Service) *v1.Namespace {
	unlabelled := &v1.Namespace{}
	unlabelled.Labels = map[string]string{v1.LabelMetadataName: service.Namespace}
	return cmp.Or(s.namespaces[service.Namespace], unlabelled)
}

// SiteOf identifies cluster in a report.
func SiteOf(cluster *l4.Cluster) admin.Site {
	return admin.Site{ClusterID: string(cluster.ID), Project: cluster.Project, Region: cluster.Region}
}

// ForEach calls do for every item, several at a time, and returns all errors.
func ForEach[T any](items []T, do func(i int, item T) error) error {
	var group errgroup.Group
	group.SetLimit(parallelism)
	errs := make([]error, len(items))
	for i, item := range items {
		group.Go(func() error {
			errs[i] = do(i, item)
			return nil
		})
	}
	return errors.Join(group.Wait(), errors.Join(errs...))
}
