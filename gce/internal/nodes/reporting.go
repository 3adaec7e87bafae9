package nodes

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// maxHeartbeatLag is above the five minutes after which a kubelet reports a status that has not changed.
const maxHeartbeatLag = 6 * time.Minute

// Reporting returns the Nodes whose kubelets report to this cluster. A backup that is restored elsewhere brings along
// the Nodes of the original. They soon become Unknown, and until then their heartbeats lag behind those of the others.
func Reporting(all []*v1.Node) []*v1.Node {
	var newest time.Time
	for _, node := range all {
		if heartbeat := eligible.Condition(node, v1.NodeReady).LastHeartbeatTime.Time; heartbeat.After(newest) {
			newest = heartbeat
		}
	}
	return xslices.Filter(all, func(node *v1.Node) bool {
		ready := eligible.Condition(node, v1.NodeReady)
		lags := !ready.LastHeartbeatTime.IsZero() && newest.Sub(ready.LastHeartbeatTime.Time) > maxHeartbeatLag
		return ready.Status != v1.ConditionUnknown && !lags
	})
}

// AnyMayBe reports whether MayBe holds for one of all and one of vms, and no label puts that Node in another zone.
// A copy of a cluster may give its VMs the names of the original's.
func AnyMayBe(all []*v1.Node, vms sets.Set[resource.VM]) bool {
	byName := map[string][]resource.VM{}
	for vm := range vms {
		byName[vm.Name] = append(byName[vm.Name], vm)
	}
	return slices.ContainsFunc(all, func(node *v1.Node) bool {
		_, named, _ := ParseProviderID(node.Spec.ProviderID)
		candidates := slices.Concat(byName[named.Name], byName[vmName(node)])
		zone := node.Labels[v1.LabelTopologyZone]
		anyZone := named.Name != "" || !zoneName.MatchString(zone)
		return slices.ContainsFunc(candidates, func(vm resource.VM) bool { return MayBe(node, vm) && (anyZone || vm.Zone == zone) })
	})
}
