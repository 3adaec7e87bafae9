//go:build linux

package conntrack

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

var drainingDesc = prometheus.NewDesc("gcelb_nodeproxy_draining_connections",
	"Load balancer connections that still pass through the node. "+
		"Present only while the node is leaving, or not eligible for new ones.",
	nil, nil)

// drainCollector tells whoever is removing a node when it is safe to. It reads
// the whole conntrack table, and so is silent on a node that is staying.
type drainCollector struct{ *Tracker }

func (drainCollector) Describe(descs chan<- *prometheus.Desc) { descs <- drainingDesc }

func (c drainCollector) Collect(out chan<- prometheus.Metric) {
	c.mu.RLock()
	draining := len(c.node.IPs) > 0 && (!c.node.Eligible || c.node.Departure.Urgency != state.Staying)
	c.mu.RUnlock()
	if !draining {
		return
	}
	if count, err := c.countLoadBalancerFlows(); err != nil {
		out <- prometheus.NewInvalidMetric(drainingDesc, err)
	} else {
		out <- prometheus.MustNewConstMetric(drainingDesc, prometheus.GaugeValue, float64(count))
	}
}

func (t *Tracker) countLoadBalancerFlows() (int, error) {
	t.counting.Lock()
	defer t.counting.Unlock()
	count := 0
	for _, family := range t.families {
		for _, protocol := range state.Protocols {
			if err := eachFlow(t.counter, family, protocol, func(f flow) {
				t.mu.RLock()
				defer t.mu.RUnlock()
				if t.frontends[socket{f.destination(), protocol}].kind == state.LoadBalancerIP && !f.closed() {
					count++
				}
			}); err != nil {
				return 0, err
			}
		}
	}
	return count, nil
}
