package health

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// A node that is leaving asks the proxies of other nodes whether they can serve a Local Service. Their Node
// objects would not do: those show neither a preemption, nor whether the node is a backend that passes its probes.

const (
	peerPath    = "/drainz"
	peerTimeout = time.Second
	// peersAsked is how many are asked for one probe. Those that are not get their turn with the next.
	peersAsked = 4
)

// peerReply is the answer at peerPath.
type peerReply struct {
	Urgency state.Urgency `json:"urgency"`
	// Passing says that the load balancer probes the node, and that the node passes.
	Passing bool `json:"passing"`
}

func (d *Drain) answerPeer(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	port, err := strconv.ParseUint(query.Get("port"), 10, 16)
	family := v1.IPFamily(query.Get("family"))
	if err != nil || family != v1.IPv4Protocol && family != v1.IPv6Protocol {
		http.Error(w, "give a Service's healthCheckNodePort and IP family, as in ?port=32000&family=IPv4",
			http.StatusBadRequest)
		return
	}
	c := check{uint16(port), family}
	service := d.Checks.service(c.port)
	writeJSON(w, true, peerReply{
		Urgency: d.Departure().Urgency,
		Passing: service != nil && localEndpoints(service, family) > 0 && d.Clock.Since(d.stateOf(c).passedAt) <= maxAge,
	}, json.Marshal)
}

// findPeer reports whether another node passes a check and is leaving less urgently. So no two nodes
// fail their probes because of each other.
func (d *Drain) findPeer(ctx context.Context, c check, service types.NamespacedName, urgency state.Urgency) bool {
	candidates := d.ReadyElsewhere(service)
	if last := d.stateOf(c).peer; slices.Contains(candidates, last) && d.canServe(ctx, last, c, urgency) {
		return true
	}
	rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	candidates = candidates[:min(len(candidates), peersAsked)]
	answers := make(chan string, len(candidates))
	for _, name := range candidates {
		go func() {
			if !d.canServe(ctx, name, c, urgency) {
				name = ""
			}
			answers <- name
		}()
	}
	var peer string
	for i := 0; i < len(candidates) && peer == ""; i++ {
		peer = <-answers
	}
	d.updateState(c, func(s *checkState) { s.peer = peer })
	return peer != ""
}

func (d *Drain) canServe(ctx context.Context, node string, c check, urgency state.Urgency) bool {
	reply, err := d.askPeer(ctx, node, c)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot ask another node's proxy whether it serves", "node", node, "err", err)
	}
	return err == nil && reply.Passing && reply.Urgency < urgency
}

func (d *Drain) askPeer(ctx context.Context, node string, c check) (reply peerReply, err error) {
	address, err := d.Others.Address(ctx, node)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	query := url.Values{"port": {strconv.Itoa(int(c.port))}, "family": {string(c.family)}}
	host := netip.AddrPortFrom(address, d.PeerPort).String()
	target := url.URL{Scheme: "http", Host: host, Path: peerPath, RawQuery: query.Encode()}
	answer, err := get(ctx, target.String())
	if err != nil {
		return reply, err
	}
	if answer.code != http.StatusOK {
		return reply, fmt.Errorf("%s gives %d", &target, answer.code)
	}
	err = json.Unmarshal(answer.body, &reply)
	return reply, err
}
