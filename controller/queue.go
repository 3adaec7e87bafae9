package controller

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
)

// queue holds the Services that are due, with those that a user is waiting for ahead of resyncs.
// Its keys are UIDs, so that a deleted Service and a new one of the same name are two items.
type queue struct {
	workqueue.TypedDelayingInterface[types.UID]
	order *urgentFirst
	interrupts
}

func newQueue() *queue {
	order := &urgentFirst{}
	const name = "service"
	inner := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[types.UID]{Name: name, Queue: order})
	config := workqueue.TypedDelayingQueueConfig[types.UID]{Name: name, Queue: inner}
	return &queue{TypedDelayingInterface: workqueue.NewTypedDelayingQueueWithConfig(config), order: order}
}

func (q *queue) addUrgent(uid types.UID) {
	q.order.urgentNext.Store(uid, true)
	q.interrupt(uid) // First, so that it cannot reach the reconcile that the next line leads to.
	q.Add(uid)
}

// ShutDown also interrupts the reconciles under way.
func (q *queue) ShutDown() {
	q.TypedDelayingInterface.ShutDown()
	q.interruptAll()
}

// urgentFirst is the order within a queue. The work queue calls its methods under a lock.
type urgentFirst struct {
	// urgentNext holds the UIDs that count as urgent when they are next queued.
	urgentNext     sync.Map
	urgent, normal []types.UID
}

func (o *urgentFirst) Push(uid types.UID) {
	if _, isUrgent := o.urgentNext.LoadAndDelete(uid); isUrgent {
		o.urgent = append(o.urgent, uid)
	} else {
		o.normal = append(o.normal, uid)
	}
}

// Touch is called for an item that is added while it is queued already.
func (o *urgentFirst) Touch(uid types.UID) {
	if _, isUrgent := o.urgentNext.LoadAndDelete(uid); !isUrgent {
		return
	}
	if i := slices.Index(o.normal, uid); i >= 0 {
		o.normal, o.urgent = slices.Delete(o.normal, i, i+1), append(o.urgent, uid)
	}
}

func (o *urgentFirst) Len() int { return len(o.urgent) + len(o.normal) }

func (o *urgentFirst) Pop() types.UID {
	next := &o.urgent
	if len(*next) == 0 {
		next = &o.normal
	}
	uid := (*next)[0]
	*next = (*next)[1:]
	return uid
}

// interrupts holds a channel for each Service that is being reconciled.
type interrupts struct {
	mu    sync.Mutex
	byUID map[types.UID]chan struct{}
}

// watchForUrgent returns a channel that is closed when uid is next added as urgent, or the queue is shut down.
func (i *interrupts) watchForUrgent(uid types.UID) (interrupt <-chan struct{}, stop func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.byUID == nil {
		i.byUID = map[types.UID]chan struct{}{}
	}
	i.byUID[uid] = make(chan struct{})
	return i.byUID[uid], func() { i.interrupt(uid) }
}

func (i *interrupts) interrupt(uid types.UID) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if watcher := i.byUID[uid]; watcher != nil {
		close(watcher)
		delete(i.byUID, uid)
	}
}

func (i *interrupts) interruptAll() {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, watcher := range i.byUID {
		close(watcher)
	}
	clear(i.byUID)
}
