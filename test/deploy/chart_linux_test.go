package deploy

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"
)

// placeholders name no registry that could exist. Each kustomization replaces them.
const placeholders = "--set=image.registry=registry.invalid,image.tag=unset"

// releaseLabels say which release of which chart an object is from.
var releaseLabels = []string{
	"app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "app.kubernetes.io/version", "helm.sh/chart",
}

func template(args ...string) *exec.Cmd {
	return helm.command(slices.Concat([]string{"template", "gcelb", chart, "--namespace=kube-system", placeholders}, args)...)
}

func TestManifestsAreCurrent(t *testing.T) {
	t.Parallel()
	// Kustomize makes the ConfigMap, so that an edit of gce.conf restarts the pods.
	const ownConfig = "--set=cloudConfigMap=gcelb-config"
	helmsOwn := regexp.MustCompile(`(?m)^ +(` + strings.Join(releaseLabels, "|") + `): .*\n`)
	for folder, args := range map[string][]string{
		"standalone": {ownConfig},
		"ccm":        {ownConfig, "--set=controller.mode=ccm"},
		"windows": {
			"--set=nodeProxy.windows.enabled=true,nodeProxy.windows.networkName=$(KUBE_NETWORK)",
			"--show-only=templates/nodeproxy-windows.yaml",
		},
		"components/full-scope": {
			"--set=nodeProxy.scope=full,nodeProxy.linux.removeKubeProxyRules=true",
			"--set=apiServer.host=api.invalid,clusterCIDR=0.0.0.0/0",
			"--show-only=templates/nodeproxy-linux.yaml", "--show-only=templates/nodeproxy-rbac.yaml",
		},
	} {
		rendered := helmsOwn.ReplaceAllString(run(t, template(args...)), "")
		rendered = strings.ReplaceAll(rendered, "--cluster-cidr=0.0.0.0/0", "--cluster-cidr=$(CLUSTER_CIDR)")
		generated(t, "deploy/manifests/"+folder+"/rendered.yaml", "manifests",
			"# Generated from deploy/chart by `make manifests`. Do not edit.\n"+strings.TrimSpace(rendered)+"\n")
	}
}

func TestChartPassesLint(t *testing.T) {
	t.Parallel()
	run(t, helm.command("lint", "--strict", chart, placeholders))
}

func TestNodeProxyRollsWithASurgeThatCanBeScheduled(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"metrics.exposeNodeProxy=true":                                         "surge 1, unavailable 0",
		"metrics.exposeNodeProxy=true,nodeProxy.scope=full,apiServer.host=api": "surge 1, unavailable 0",
		"nodeProxy.linux.maxSurge=null":                                        "surge 1, unavailable 0",
		"nodeProxy.linux.maxSurge=10%":                                         "surge 10%, unavailable 0",
		"nodeProxy.linux.maxSurge=0":                                           "surge 0, unavailable 1",
		"nodeProxy.cleanUp=true":                                               "surge 0, unavailable 100%",
	} {
		var daemonSet appsv1.DaemonSet
		rendered := run(t, template("--set="+values, "--show-only=templates/nodeproxy-linux.yaml"))
		check(t, yaml.UnmarshalStrict([]byte(rendered), &daemonSet))
		update := daemonSet.Spec.UpdateStrategy.RollingUpdate
		if got := fmt.Sprintf("surge %s, unavailable %s", update.MaxSurge, update.MaxUnavailable); got != want {
			t.Errorf("%s: got %s, want %s", values, got, want)
		}
		if ports := daemonSet.Spec.Template.Spec.Containers[0].Ports; len(ports) > 0 {
			t.Errorf("%s: two pods with the host ports %v do not fit on one node", values, ports)
		}
	}
}

func TestNodeProxyRelaysOnlyBesideAnotherDataPlane(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{
		"nodeProxy.scope=health":                  true,
		"nodeProxy.relayOnly=false":               false,
		"nodeProxy.scope=full,apiServer.host=api": false,
	} {
		rendered := run(t, template("--set="+values, "--show-only=templates/nodeproxy-linux.yaml"))
		if got := strings.Contains(rendered, "- --relay-only\n"); got != want {
			t.Errorf("%s: --relay-only is given: %t, want %t", values, got, want)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, complaint := range map[string]string{
		"image.registry=":                                  "make images",
		"image.registry=https://registry.test":             "leave out its scheme",
		"cloudConfig=gce.conf":                             "--set-file",
		"image.tag=":                                       "image.tag",
		"controler.mode=ccm":                               "controler",
		"controller.mode=CCM":                              "'standalone', 'ccm'",
		"clusterCIDR=10.0.0.0":                             "clusterCIDR",
		"controller.routes=true":                           "controller.mode=ccm",
		"controller.routes=true,controller.mode=ccm":       "controller.clusterName",
		"credentialsSecret=key":                            "token-url = nil",
		"nodeProxy.scope=full":                             "apiServer.host",
		"enabled=false":                                    "condition: gcelb.enabled",
		"image.digests.ccm=abc":                            "/image/digests/ccm",
		"controller.podLabels.tier=1":                      "/controller/podLabels/tier",
		"controller.resyncPeriod=5":                        "/controller/resyncPeriod",
		"controller.defaultLabels.team=a=b":                "/controller/defaultLabels/team",
		"controller.nodeIPAM.enabled=true":                 "controller.mode=ccm and clusterCIDR",
		"cloudConfigHostPath=gce.conf":                     "/cloudConfigHostPath",
		"cloudConfigHostPath=/gce.conf,cloudConfigMap=own": "only one of",
		"nodeProxy.linux.removeKubeProxyRules=true":        "nodeProxy.scope=full",
		"metrics.tlsSecret=tls":                            "need metrics.secure",
		"metrics.readers[0].name=prometheus":               "namespace",
		"metrics.podMonitor.enabled=true":                  "need metrics.exposeControllerTo",
		"nodeProxy.windows.enabled=true":                   "Get-HnsNetwork",

		"nodeProxy.windows.updateStrategy.rollingUpdate.maxSurge=1":                     "one proxy at a time",
		"metrics.service.enabled=true,controller.enabled=false":                         "no port to point at",
		"metrics.exposeControllerTo=monitoring,controller.hostNetwork=true":             "set metrics.secure",
		"metrics.prometheusRule.enabled=true,metrics.prometheusRule.disabledAlerts={X}": "there is no alert X",
		"metrics.exposeControllerTo=monitoring,controller.extraArgs={--profiling}":      "open to the network",
		"metrics.exposeNodeProxy=true,nodeProxy.linux.extraArgs={--profiling=true}":     "open to the network",

		"controller.mode=ccm,controller.routes=true,controller.clusterName=a.example,clusterCIDR=10.4.0.0/14": "a-z, 0-9 and dashes",
		"controller.mode=ccm,controller.routes=true,controller.clusterName=demo,clusterCIDR=10.4.0.0/14," +
			"controller.nodeIPAM.enabled=true,controller.nodeIPAM.allocator=CloudAllocator": "controller.routes=false",
	} {
		if _, err := try(template("--set=" + values)); err == nil {
			t.Errorf("%s was accepted", values)
		} else if _, said, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(said, complaint) {
			t.Errorf("%s: the error lacks %q: %s", values, complaint, said)
		}
	}
}
