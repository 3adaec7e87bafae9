// Package controller reconciles the load balancers of a cluster's Services.
// It watches Services and Nodes, decides when to reconcile which, and reports the result.
// Package gce decides what to write to the cloud.
package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// Controller is the Service controller.
type Controller struct {
	cloud   reconcile.Reconciler
	kube    kubernetes.Interface
	options flags.Controller

	services corev1listers.ServiceLister
	nodes    corev1listers.NodeLister
	// namespaces is nil without --public-namespaces.
	namespaces corev1listers.NamespaceLister
	pods       *podWatch
	// negs is nil without --serve-negs.
	negs   *negController
	synced []cache.InformerSynced

	events  record.EventRecorder
	queue   *queue
	tracked *tracker
	blocked blocked
	nodeSet nodeSet
	// exclusions is empty without --default-draining-timeout.
	exclusions exclusions
	// nodeTask, membersTask and l7Task each own something that Services share.
	nodeTask, membersTask, l7Task *task
	// zonesTask watches for the end of a zone's outage, and leftoversTask deletes what no Service is left to delete.
	zonesTask, leftoversTask *task
	// requeueTask queues every Service after a change of nodes.
	requeueTask *task
	lastRequeue time.Time
	// membersInSync is the generation of nodes that the shared groups were last seen to match.
	membersInSync nodeGeneration
	reported      reported

	workers sync.WaitGroup
	// stopping orders Drain after the start of the workers.
	stopping sync.Mutex
}

// New returns a Controller that watches through factory, which the caller has to start.
func New(
	cloud *gce.Cloud, kube kubernetes.Interface, factory informers.SharedInformerFactory, options flags.Controller,
) (*Controller, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	registerMetrics()
	services, nodes := factory.Core().V1().Services(), factory.Core().V1().Nodes()
	c := &Controller{
		cloud: gce.Converger(cloud), kube: kube, options: options,
		services: services.Lister(), nodes: nodes.Lister(),
		queue: newQueue(), tracked: newTracker(),
	}
	c.cloud.SetListers(c.nodes, c.services)
	c.pods = newPodWatch(kube, c.podsMoved)
	c.nodeTask = newTask("nodes", nodeSettleTime, c.syncNodes)
	c.requeueTask = newTask("requeue Services", 0, c.requeueAll)
	c.membersTask = newTask("shared groups", taskSettleTime, c.syncMembers)
	c.l7Task = newTask("layer 7 firewall rule", taskSettleTime, c.syncL7)
	c.zonesTask = newTask("zones", 0, c.retryZones)
	c.leftoversTask = newTask("leftovers", leftoversSettleTime, c.deleteLeftovers)

	serviceEvents, err := services.Informer().AddEventHandler(handler(c.serviceChanged))
	if err != nil {
		return nil, fmt.Errorf("watching Services: %w", err)
	}
	nodeEvents, err := nodes.Informer().AddEventHandler(handler(c.nodeChanged))
	if err != nil {
		return nil, fmt.Errorf("watching Nodes: %w", err)
	}
	c.synced = []cache.InformerSynced{serviceEvents.HasSynced, nodeEvents.HasSynced}
	if err := c.watchNamespaces(factory); err != nil {
		return nil, err
	}
	if err := c.watchNEGs(factory); err != nil {
		return nil, err
	}
	return c, nil
}

// Run works until ctx ends, which cancels the changes under way. The next run resumes them.
func (c *Controller) Run(ctx context.Context) {
	logger := klog.FromContext(ctx)
	logger.Info("Serving LoadBalancer Services", "services", c.cloud.Served())
	defer c.queue.ShutDown()
	tasks := []*task{c.nodeTask, c.requeueTask, c.membersTask, c.l7Task, c.zonesTask, c.leftoversTask}
	for _, t := range slices.Concat(tasks, c.negs.tasks()) {
		context.AfterFunc(ctx, t.queue.ShutDown)
	}

	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(eventLimits()))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: c.kube.CoreV1().Events("")})
	defer broadcaster.Shutdown()
	// Alerts and dashboards know the events of load balancers by this source.
	c.events = broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "service-controller"})

	// With caches that have not synced, we would remove nodes and ports that are still desired.
	if !cache.WaitForNamedCacheSyncWithContext(ctx, c.synced...) || !c.firstNodeSync(ctx) {
		return
	}
	c.cloud.ClaimHeldPorts(c.tracked.services(c.isServed))
	var background sync.WaitGroup
	for _, t := range tasks {
		background.Go(func() { t.run(ctx) })
	}
	background.Go(func() { c.resyncPeriodically(ctx) })
	background.Go(func() { c.sampleHealthPeriodically(ctx) })
	if c.negs != nil {
		background.Go(func() { c.negs.run(ctx) })
	}
	c.l7Task.trigger()
	c.zonesTask.trigger()
	c.startWorkers(ctx)

	<-ctx.Done()
	c.Drain()
	background.Wait()
	c.pods.wait()
	logger.Info("Stopped serving LoadBalancer Services")
}

// Drain starts no more work on Services, and returns when what is under way has ended. Calling it
// before Run's context ends keeps a shutdown from falling between a rule's deletion and its replacement.
func (c *Controller) Drain() {
	c.stopping.Lock()
	defer c.stopping.Unlock()
	c.queue.ShutDown()
	c.workers.Wait()
}

func (c *Controller) startWorkers(ctx context.Context) {
	c.stopping.Lock()
	defer c.stopping.Unlock()
	c.workers.Go(func() { c.dispatch(ctx) })
}
