package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"

	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// negSettleTime merges a burst of changes to pods into one write for each group.
const negSettleTime = 100 * time.Millisecond

// negController keeps the standalone endpoint groups of Services of any type. A Service has no finalizer for them,
// since only someone else can free a group that a backend service uses. Their descriptions say whose they were.
type negController struct {
	*Controller
	endpoints *endpointWatch
	gates     *gates
	// allTask reconciles every Service that has groups or asks for them.
	allTask, firewallTask *task

	// mu guards what follows, and the schedule of each negSync.
	mu sync.Mutex
	// spawn starts a goroutine. It is nil unless the controller is running.
	spawn  func(func(context.Context))
	byName map[types.NamespacedName]*negSync
}

// watchNEGs starts its watches only under --serve-negs, so that nobody else needs the permissions.
func (c *Controller) watchNEGs(factory informers.SharedInformerFactory) error {
	if !c.cloud.ServesNEGs() {
		return nil
	}
	n := &negController{Controller: c, byName: map[types.NamespacedName]*negSync{}}
	n.gates = newGates(n)
	n.endpoints = newEndpointWatch(c.kube, n.endpointsChanged, n.gates.podChanged)
	n.allTask = newTask("endpoint groups", 0, n.syncAll)
	n.firewallTask = newTask("firewall rules for endpoint groups", taskSettleTime, n.syncFirewall)
	if _, err := factory.Core().V1().Services().Informer().AddEventHandler(handler(n.annotatedServiceChanged)); err != nil {
		return fmt.Errorf("watching Services: %w", err)
	}
	c.negs = n
	return nil
}

// tasks returns none for a nil controller.
func (n *negController) tasks() []*task {
	if n == nil {
		return nil
	}
	return []*task{n.allTask, n.firewallTask, n.gates.task}
}

// run works until ctx ends. Passthrough load balancers do not wait for it to have listed the pods.
func (n *negController) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	if !n.endpoints.start(ctx, &running) {
		return
	}
	setSpawn := func(spawn func(func(context.Context))) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.spawn = spawn
	}
	setSpawn(func(work func(context.Context)) { running.Go(func() { work(ctx) }) })
	defer setSpawn(nil)
	for _, t := range n.tasks() {
		running.Go(func() { t.run(ctx) })
		t.trigger()
	}
	<-ctx.Done()
}

func (n *negController) annotatedServiceChanged(before, after *v1.Service) {
	for _, service := range []*v1.Service{before, after} {
		if concernsNEGs(service) {
			n.trigger(nameOf(service))
		}
	}
}

func concernsNEGs(service *v1.Service) bool {
	return reconcile.AsksForNEGs(service) || service != nil && service.Annotations[reconcile.NEGStatusAnnotation] != ""
}

func (n *negController) endpointsChanged(name types.NamespacedName) {
	if reconcile.AsksForNEGs(n.serviceNamed(name)) {
		n.trigger(name)
	}
}

func (n *negController) syncAll(ctx context.Context) (time.Duration, error) {
	for _, service := range n.servicesThat(concernsNEGs) {
		n.trigger(nameOf(service))
	}
	n.firewallTask.trigger()
	names, err := n.cloud.ServicesWithNEGs(ctx)
	for name := range names {
		n.trigger(name)
	}
	return 0, err
}

func (n *negController) syncFirewall(ctx context.Context) (time.Duration, error) {
	services := n.servicesThat(reconcile.AsksForNEGs)
	result := n.cloud.ReconcileNEGFirewall(ctx, xslices.Map(services, func(service *v1.Service) reconcile.NEGRequest {
		return n.endpoints.request(nameOf(service), service)
	}))
	served := xslices.Filter(services, func(s *v1.Service) bool { return s.Annotations[reconcile.NEGStatusAnnotation] != "" })
	return 0, n.reportFirewall(ctx, &n.reported.negs, result, served, func(*v1.Service) error { return nil })
}
