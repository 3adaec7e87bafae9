package gce_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

var (
	backups = []proof.Backup{proof.Manifests, proof.ManifestsWithStatus, proof.Etcd}
	// restoredShapes have each kind of backend and address.
	restoredShapes = map[string][]ct.Edit{
		"target pool":    nil,
		"local":          {ct.Local},
		"internal":       {ct.Internal},
		"dual-stack neg": {ct.NEG, ct.Families(v1.IPv4Protocol, v1.IPv6Protocol)},
		"user's address": {askForIP(proof.UsersExternalIP)},
	}
	upstreamShapes = []string{"external-cluster", "external-local", "internal-cluster"}
)

// forEachShape runs test with a Service at rest, which gcelb or upstream has built.
func forEachShape(t *testing.T, prefix string, test func(w watched, service string)) {
	for name, edits := range restoredShapes {
		watchCase(t, prefix+name, proof.Options{}, func(w watched) {
			w.serving(edits...)
			test(w, "web")
		})
	}
	for _, name := range upstreamShapes {
		watchCase(t, prefix+"upstream's "+name, proof.Options{}, func(w watched) {
			w.Adopt(name)
			w.startAndSettle()
			test(w, name)
		})
	}
}

func addressesOf(service *v1.Service) string {
	return fmt.Sprint(service.Status.LoadBalancer.Ingress[0].IP, len(service.Status.LoadBalancer.Ingress))
}

// Settle also holds that nothing of the predecessor is left.
func TestRestoredServiceTakesOverItsPredecessorsAddress(t *testing.T) {
	t.Parallel()
	for _, from := range backups[:2] {
		forEachShape(t, string(from)+", ", func(w watched, service string) {
			before := addressesOf(w.Service(service))
			w.Restore(from)
			w.startAndSettle()
			w.wantReady(service)
			if after := addressesOf(w.Service(service)); after != before {
				w.Errorf("the addresses went from %s to %s\n\n%s", before, after, w.Journal())
			}
			w.remove(service)
		})
	}
}

func TestTakeoverSurvivesACrashAtAnyWrite(t *testing.T) {
	t.Parallel()
	for crashAt := 1; crashAt <= 6; crashAt++ {
		watchCase(t, fmt.Sprint(crashAt), proof.Options{}, func(w watched) {
			w.serving(ct.Sources("198.51.100.0/24"))
			ip := w.ip("web")
			w.Restore(proof.Manifests)
			w.Start()
			w.Await("the write", func() bool { return len(w.Writes()) >= crashAt })
			w.startAndSettle()
			w.wantIP("web", ip)
		})
	}
}

func TestRestoredServiceOfAnotherSchemeRemovesItsPredecessor(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.Restore(proof.Manifests)
		w.Edit("web", ct.Internal)
		w.startAndSettle()
		w.wantReady("web")
	})
}

func TestRestoredServiceThatIsRefusedLeavesItsPredecessorAlone(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		ip := w.ip("web")
		w.Restore(proof.Manifests)
		w.Edit("web", ct.Annotation(proof.MistakeKey, "yes"))
		w.Start()
		w.AwaitReason("web", "InvalidConfiguration")
		w.Delete("web")
		w.AwaitQuiet()
		w.wantOnlyWrites()

		w.add("web")
		w.wantIP("web", ip)
	})
}

func TestOrphanOfAServiceThatHasItsOwnLoadBalancerIsLeftToGC(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		const orphan = "a1111111111111111111111111111111"
		w.Foreign(inRegion+"targetPools", fmt.Sprintf(`{"name": %q, "description": %q}`, orphan,
			`{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"`+ct.ClusterID+`"}`))
		w.Start()
		w.awaitResync()
		w.wantOnlyWrites()
	})
}

// The checker fails the test on any cloud write of the copy's.
func TestCopyOfALiveClusterChangesNothing(t *testing.T) {
	t.Parallel()
	for _, from := range backups {
		forEachShape(t, string(from)+", ", func(w watched, service string) {
			if service == "external-local" && from != proof.Etcd {
				w.add("other") // Upstream's load balancer has no trace of the ID, and shares nothing with a new one.
			}
			c := w.Copy(from)
			c.Create("new", ct.Annotation("gcelb.io/allow-l7-proxies", "true"))
			c.Start()
			for _, name := range []string{service, "new"} {
				wantPhrases(w.T, c.AwaitReason(name, "ClusterIDInUse"), "kube-system/ingress-uid", proof.NodeTag+"-a1")
				c.Delete(name)
			}
			time.Sleep(2 * oneResync)
			if c.Service("new") != nil || (c.Service(service) != nil) != (from == proof.Etcd) {
				w.Errorf("only a Service with a load balancer under its UID should stay\n\n%s", w.Journal())
			}
			c.Edit(service, func(s *v1.Service) { s.Finalizers = nil })
			time.Sleep(2 * oneResync)
			w.Settle()
		})
	}
}

func TestCopyDoesNotTrustTheNodesOfItsBackup(t *testing.T) {
	t.Parallel()
	for name, ready := range map[string]v1.NodeCondition{
		"unknown":         {Type: v1.NodeReady, Status: v1.ConditionUnknown},
		"stale heartbeat": {Type: v1.NodeReady, Status: v1.ConditionTrue, LastHeartbeatTime: metav1.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			w.serving()
			c := w.Copy(proof.Etcd)
			c.EditNode("a-copy-1", func(node *v1.Node) {
				node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
			})
			c.Register(&v1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: proof.NodeTag + "-a1"}, Status: v1.NodeStatus{Conditions: []v1.NodeCondition{ready}},
			})
			c.Start()
			c.AwaitReason("web", "ClusterIDInUse")
		})
	}
}

func TestCopyIsNotFooledByAnErrorOrAnEmptyList(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*gcesim.Sim){
		"no VMs":      func(s *gcesim.Sim) { s.FailNext("instances.list", -1, gcesim.Fault{Refuse: gcesim.Unavailable()}) },
		"no groups":   func(s *gcesim.Sim) { s.FailNext("instanceGroups.list", -1, gcesim.Fault{Refuse: gcesim.Unavailable()}) },
		"empty lists": func(s *gcesim.Sim) { s.FailNext("instanceGroups.list", 3, gcesim.Fault{EmptyList: true}) },
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			w.serving(ct.Internal)
			w.Stop()
			c := w.Copy(proof.Manifests)
			fault(w.Sim)
			c.Start()
			time.Sleep(2 * oneResync)
			if reason := c.Condition("web").Reason; reason != "CloudError" && reason != "ClusterIDInUse" {
				w.Errorf("the copy's Service is %q", reason)
			}
		})
	}
}

func TestCopyWithAnIDOfItsOwnTakesNoAddressOfTheOriginals(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.Disown(w.Ours())
		w.Waive(proof.NoWider) // The checker does not know the copy's Services.
		c := w.Copy(proof.ManifestsWithStatus)
		c.SetClusterID("copy")
		c.Edit("web", ct.TCP(8080))
		c.Create("pinned", ct.TCP(9090), askForIP(w.ip("web")))
		c.Start()
		wantPhrases(w.T, c.AwaitReason("pinned", "ResourceConflict"), "another cluster")
		c.Await("an address of its own", func() bool { return !slices.Contains([]string{"", w.ip("web")}, ct.IP(c.Service("web"))) })
	})
}

// replaceNodes leaves the cluster with one new node, and the old ones' VMs running.
func (w watched) replaceNodes() (oldVMs []string) {
	for _, short := range w.Nodes() {
		oldVMs = append(oldVMs, proof.NodeTag+"-"+short)
	}
	w.RemoveNode(w.Nodes()...)
	node := w.AddVM("a9", gcesim.Instance{})
	node.CreationTimestamp = metav1.Now()
	w.Register(node)
	return oldVMs
}

func TestRestoreCarriesOnOnceTheOriginalIsGone(t *testing.T) {
	t.Parallel()
	for _, from := range backups {
		for _, scheme := range []string{"external", "internal"} {
			watchCase(t, string(from)+", "+scheme, proof.Options{}, func(w watched) {
				w.serving(schemes[scheme])
				ip := w.ip("web")
				if w.Stop(); from != proof.Etcd {
					w.Restore(from)
				}
				old := w.replaceNodes()
				w.Start()
				w.AwaitReason("web", "ClusterIDInUse")
				w.wantOnlyWrites()

				for _, vm := range old[1:] {
					w.must(w.Sim.DeleteInstance(vm))
				}
				w.must(w.Sim.SetInstanceStatus(old[0], gcesim.Terminated))
				w.Settle()
				w.wantIP("web", ip)
			})
		}
	}
}

func TestClusterWhoseBackendsWereAllReplacedIsNoCopy(t *testing.T) {
	t.Parallel()
	watchCase(t, "while the controller ran", proof.Options{}, func(w watched) {
		w.serving()
		w.replaceNodes()
		w.Settle()
	})
	watchCase(t, "under the same control plane", proof.Options{}, func(w watched) {
		controlPlane := w.AddVM("c-control", gcesim.Instance{})
		controlPlane.Labels[v1.LabelNodeExcludeBalancers] = ""
		w.Register(controlPlane)
		w.serving()
		w.Stop()
		w.replaceNodes()
		w.startAndSettle()
	})
}

func TestLostIDIsRecovered(t *testing.T) {
	t.Parallel()
	for _, from := range []proof.Backup{proof.Etcd, proof.Manifests} {
		forEachShape(t, string(from)+", ", func(w watched, service string) {
			if service == "external-local" {
				w.add("other") // Upstream's load balancer has no trace of the ID.
			}
			if w.Stop(); from != proof.Etcd {
				w.Restore(from)
			}
			w.SetClusterID("")
			w.startAndSettle()
			if id := w.ClusterID(); id != ct.ClusterID {
				w.Errorf("the ID is now %q", id)
			}
		})
	}
}

func TestNewClusterDoesNotTakeANeighboursID(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ct.Internal)
		c := w.Copy(proof.Manifests)
		c.Delete("web")
		c.SetClusterID("")
		c.Start()
		c.Await("an ID", func() bool { return c.ClusterID() != "" })
		if id := c.ClusterID(); id == ct.ClusterID || id == "other" {
			w.Errorf("it took %s", id)
		}
	})
}

func TestIDIsNotMadeUpWhileInDoubt(t *testing.T) {
	t.Parallel()
	for reason, doubt := range map[string]func(w watched, lb string){
		"PermissionDenied": func(w watched, _ string) { w.deny("compute.addresses.list") },
		"InvalidConfiguration": func(w watched, lb string) {
			w.Console(http.MethodPost, inRegion+"addresses", `{"name": "`+lb+`-2", "description": "{\"gcelb.io/cluster-id\":\"second\"}"}`)
		},
	} {
		watchCase(t, reason, proof.Options{}, func(w watched) {
			doubt(w, w.serving())
			w.SetClusterID("")
			w.Start()
			w.AwaitReason("web", reason)
			if time.Sleep(oneResync); w.ClusterID() != "" {
				w.Errorf("the cluster was given ID %s", w.ClusterID())
			}
		})
	}
}

func TestDeletionUnderAChangedIDIsRefused(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.Stop()
		w.SetClusterID("changed")
		w.Delete("web")
		w.Start()
		wantPhrases(w.T, w.AwaitReason("web", "ResourceConflict"), ct.ClusterID)

		w.SetClusterID(ct.ClusterID)
		w.startAndSettle()
	})
}

func TestChangedIDIsNotTakenForANewPublicAddress(t *testing.T) {
	watch(t, publicOnlyIn("exposure=public"), func(w watched) {
		w.SetNamespace("default", publicLabel)
		w.serving()
		w.Stop()
		w.SetNamespace("default", nil)
		w.SetClusterID("changed")
		w.Start()
		wantPhrases(w.T, w.AwaitReason("web", "ResourceConflict"), ct.ClusterID)

		w.SetClusterID(ct.ClusterID)
		w.startAndSettle()
	})
}

func TestOneEmptyListChangesNothing(t *testing.T) {
	t.Parallel()
	kinds := []string{
		"forwardingRules", "addresses", "firewalls", "targetPools", "regionBackendServices", "instanceGroups",
		"networkEndpointGroups", "httpHealthChecks", "healthChecks", "instances", "subnetworks", "zones",
	}
	for _, kind := range kinds {
		for _, when := range []string{"at a resync", "at start", "at a deletion"} {
			watchCase(t, kind+" "+when, proof.Options{}, func(w watched) {
				w.Adopt("external-cluster")
				w.Create("internal", ct.Internal)
				w.Create("neg", ct.NEG, askForIP(proof.UsersExternalIP))
				w.startAndSettle()
				before := w.Ours()
				w.Sim.FailNext(kind+".list", 1, gcesim.Fault{EmptyList: true})
				switch when {
				case "at a deletion":
					w.remove("external-cluster", "internal", "neg")
					return
				case "at start":
					w.Start()
				}
				w.awaitResync()
				if diff := cmp.Diff(before, w.Ours()); diff != "" || len(w.Events("SyncLoadBalancerFailed")) > 0 {
					w.Errorf("the cloud changed, or a Service was refused:\n%s\n\n%s", diff, w.Journal())
				}
			})
		}
	}
}

// The new Service sets out to create the shared firewall rule, which a listing then leaves to that operation.
func TestEmptyListAtStartLeavesAServiceReadyBesideANewOne(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		reasons := w.Reasons("web")
		w.Stop()
		w.Create("new", askForIP(proof.UsersExternalIP))
		w.Sim.FailNext("firewalls.list", 1, gcesim.Fault{EmptyList: true})
		w.startAndSettle()
		wantSameItems(w.T, "reasons", w.Reasons("web"), reasons...)
	})
}

func TestEmptyListAtStartRaisesNoWarning(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(askForIP(proof.UsersExternalIP))
		w.Sim.FailNext("addresses.list", 1, gcesim.Fault{EmptyList: true})
		w.startAndSettle()
		w.wantNoWarning()
	})
}

func TestCopyLeavesTheGroupsThatItsOriginalIsBuilding(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.Copy(proof.Manifests).Start()
		release := w.Hold("regionHealthChecks.insert", func() { w.Create("new", ownGroups) })
		time.Sleep(2 * oneResync)
		release()
		w.Settle()
	})
}

func TestCopyIsNotFooledByAnEmptyListOfTargetPools(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.Stop()
		c := w.Copy(proof.Manifests)
		w.Sim.FailNext("targetPools.list", 1, gcesim.Fault{EmptyList: true})
		c.Start()
		c.AwaitReason("web", "ClusterIDInUse")
	})
}

func TestCopyNoticesThatItsOriginalHasNewVMs(t *testing.T) {
	forEachBackend(t, noResync, func(w watched, shape ct.Edit) {
		w.serving(shape)
		c := w.Copy(proof.Manifests)
		c.Start()
		c.AwaitReason("web", "ClusterIDInUse")
		old := w.replaceNodes()
		w.Settle()
		for _, vm := range old {
			w.must(w.Sim.DeleteInstance(vm))
		}
		time.Sleep(time.Minute)
		c.Create("new")
		wantPhrases(w.T, c.AwaitReason("new", "ClusterIDInUse"), proof.NodeTag+"-a9")
	})
}

func TestCopyWaitsWhileTheZoneOfItsOriginalHangs(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.RemoveNode("a1", "a2", "b1", "b2")
		w.serving(ct.Internal)
		w.Stop()
		w.Sabotage(w.InZone("c", hang))
		c := w.Copy(proof.Manifests)
		c.Start()
		c.AwaitReason("web", "CloudError")
		w.Sabotage(nil)
		c.AwaitReason("web", "ClusterIDInUse")
	})
}

// Here the World is the copy. Firewall rules and health checks are global, so it would share its original's.
func TestCopyInAnotherRegionChangesNothing(t *testing.T) {
	const zone, described = "europe-west1-b", `"description": "{\"gcelb.io/cluster-id\":\"` + ct.ClusterID + `\"}"`
	watch(t, withSim(func(c *gcesim.Config) { c.Zones = append(c.Zones, zone) }), func(w watched) {
		_, err := w.Sim.AddInstance(gcesim.Instance{Name: "original", Zone: zone})
		w.must(err)
		check, vm := clusterPrefix+"-node", w.Sim.Config().ZonalKey(gcesim.Instances, zone, "original")
		w.Console(http.MethodPost, "global/httpHealthChecks", fmt.Sprintf(`{"name": %q, %s}`, check, described))
		w.Foreign("regions/europe-west1/targetPools", fmt.Sprintf(`{"name": "a1111111111111111111111111111111", "instances": [%q], %s}`,
			vm.URL(), described))
		w.Sim.ResetCalls()
		w.Create("web")
		w.Start()
		wantPhrases(w.T, w.AwaitReason("web", "ClusterIDInUse"), "original")
		time.Sleep(2 * oneResync)
		w.wantOnlyWrites()

		w.must(w.Sim.SetInstanceStatus("original", gcesim.Terminated))
		w.AwaitReason("web", "Ready")
	})
}

func TestPredecessorWhoseBackendsCannotBeReadIsLeftAlone(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		inZoneC := func(node *v1.Node) { node.Labels["pool"] = "c" }
		w.EditNode("c2", inZoneC)
		w.serving(ct.NEG, ct.Annotation(proof.SelectorKey, "pool=c"))
		w.add("other")
		w.Restore(proof.Manifests)
		w.Edit("web", ct.Without(proof.SelectorKey))
		w.RemoveNode("c1", "c2")
		w.Sabotage(w.InZone("c", hang))
		w.Start()
		wantPhrases(w.T, w.AwaitReason("web", "CloudError"), "could not be read")
	})
}

func TestLostIDIsRecoveredWhileAZoneHangs(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ct.Internal)
		w.Restore(proof.Manifests)
		w.SetClusterID("")
		w.Sabotage(w.InZone("a", hang))
		w.Time(proof.Task{Name: "recovering the ID", Do: w.Start, Done: func() bool { return w.ClusterID() == ct.ClusterID }}, toNoticeAHang)
		w.Sabotage(nil)
		w.Settle()
	})
}
