package nodeproxy

import (
	"context"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes/scheme"
	eventsv1client "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	programName = "gcelb-nodeproxy"

	// Every node reports the same problem with a Service, so each does so seldom.
	repeatAfter = 30 * time.Minute
	maxReported = 4096
	// maxNoteLen is the API server's limit.
	maxNoteLen = 1024
)

// eventSink turns problems into log lines and events.
type eventSink struct {
	logger   klog.Logger
	recorder events.EventRecorder
	node     v1.ObjectReference
	reported *cache.LRUExpireCache
}

// startEventSink sends events until ctx ends.
func startEventSink(ctx context.Context, client eventsv1client.EventsV1Interface, nodeName string) (*eventSink, error) {
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: client})
	if err := broadcaster.StartRecordingToSinkWithContext(ctx); err != nil {
		return nil, err
	}
	s := &eventSink{
		logger:   klog.FromContext(ctx),
		recorder: broadcaster.NewRecorder(scheme.Scheme, programName),
		// "kubectl describe node" finds events by a UID that is the node's name.
		node:     v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: nodeName, UID: types.UID(nodeName)},
		reported: cache.NewLRUExpireCache(maxReported),
	}
	s.recorder.Eventf(&s.node, nil, v1.EventTypeNormal, "Starting", "Start", "Starting %s", programName)
	return s, nil
}

func (s *eventSink) warn(problem state.Problem) {
	regarding, note := s.node, problem.Message
	if service := problem.Service; service != nil {
		regarding = v1.ObjectReference{
			APIVersion: "v1",
			Kind:       "Service",
			Namespace:  service.Name.Namespace,
			Name:       service.Name.Name,
			UID:        service.UID,
		}
		note = "Node " + s.node.Name + ": " + note
	}
	key := struct {
		regarding v1.ObjectReference
		note      string
	}{regarding, note}
	if _, repeat := s.reported.Get(key); repeat {
		return
	}
	s.reported.Add(key, struct{}{}, repeatAfter)

	s.logger.Error(nil, problem.Message, "reason", problem.Reason, strings.ToLower(regarding.Kind),
		klog.KRef(regarding.Namespace, regarding.Name))
	note = strings.ToValidUTF8(note[:min(len(note), maxNoteLen)], "")
	s.recorder.Eventf(&regarding, nil, v1.EventTypeWarning, problem.Reason, "Proxy", "%s", note)
}
