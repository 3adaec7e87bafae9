installation: {}
services:
- metadata:
    annotations: {"networking.gke.io/load-balancer-type":"Internal"}
    creationTimestamp: "2026-12-25T02:52:56Z"
    finalizers: ["gke.networking.io/l4-ilb-v1","service.kubernetes.io/load-balancer-cleanup","gcelb.io/load-balancer"]
    name: "internal-local"
    namespace: "default"
    uid: "ee37c3de-197c-45cf-a2b5-86d1a0a470f2"
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "192.0.2.124"
    clusterIPs: ["192.0.2.124"]
    externalTrafficPolicy: "Cluster"
    internalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ipFamilyPolicy: "SingleStack"
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":80,"nodePort":31941}]
    selector: {"app":"internal-local"}
    sessionAffinity: "ClientIP"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:01:51Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_c904e9dc589ea9c7","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"10.128.1.11","ipMode":"VIP"}]}
resources:
  backendServices:
  - backends: [{"balancingMode":"CONNECTION","group":"~/zones/us-central1-a/instanceGroups/k8s-ig--0123456789abcdef"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-b/instanceGroups/k8s-ig--0123456789abcdef"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-c/instanceGroups/k8s-ig--0123456789abcdef"}]
    connectionDraining: {}
    description: '{"kubernetes.io/service-name":"default/internal-local"}'
    healthChecks: ["~/global/healthChecks/k8s-0123456789abcdef-node"]
    loadBalancingScheme: "INTERNAL"
    name: "aee37c3de197c45cfa2b586d1a0a470f"
    protocol: "TCP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/backendServices/aee37c3de197c45cfa2b586d1a0a470f"
    sessionAffinity: "CLIENT_IP"
    timeoutSec: 30
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["10256"]}]
    description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-0123456789abcdef-node-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-node-hc"
    sourceRanges: ["35.191.0.0/16","130.211.0.0/22","209.85.152.0/22","209.85.204.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["80"]}]
    description: '{"kubernetes.io/service-name":"default/internal-local", "kubernetes.io/service-ip":"10.128.1.11"}'
    destinationRanges: ["10.128.1.11"]
    direction: "INGRESS"
    name: "k8s-fw-aee37c3de197c45cfa2b586d1a0a470f"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-fw-aee37c3de197c45cfa2b586d1a0a470f"
    sourceRanges: ["0.0.0.0/0"]
    targetTags: ["demo-node"]
  forwardingRules:
  - IPAddress: "10.128.1.11"
    IPProtocol: "TCP"
    backendService: "~/regions/us-central1/backendServices/aee37c3de197c45cfa2b586d1a0a470f"
    description: '{"kubernetes.io/service-name":"default/internal-local"}'
    loadBalancingScheme: "INTERNAL"
    name: "aee37c3de197c45cfa2b586d1a0a470f"
    network: "~/global/networks/demo-network"
    networkTier: "PREMIUM"
    ports: ["80"]
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/aee37c3de197c45cfa2b586d1a0a470f"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
  healthChecks:
  - checkIntervalSec: 8
    description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    healthyThreshold: 1
    httpHealthCheck: {"port":10256,"proxyHeader":"NONE","requestPath":"/healthz"}
    name: "k8s-0123456789abcdef-node"
    selfLink: "~/global/healthChecks/k8s-0123456789abcdef-node"
    timeoutSec: 1
    type: "HTTP"
    unhealthyThreshold: 3
  instanceGroups:
  - instances: ["~/zones/us-central1-a/instances/demo-node-a1","~/zones/us-central1-a/instances/demo-node-a2"]
    name: "k8s-ig--0123456789abcdef"
    network: "~/global/networks/demo-network"
    selfLink: "~/zones/us-central1-a/instanceGroups/k8s-ig--0123456789abcdef"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-a"
  - instances: ["~/zones/us-central1-b/instances/demo-node-b1","~/zones/us-central1-b/instances/demo-node-b2"]
    name: "k8s-ig--0123456789abcdef"
    network: "~/global/networks/demo-network"
    selfLink: "~/zones/us-central1-b/instanceGroups/k8s-ig--0123456789abcdef"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-b"
  - instances: ["~/zones/us-central1-c/instances/demo-node-c1","~/zones/us-central1-c/instances/demo-node-c2"]
    name: "k8s-ig--0123456789abcdef"
    network: "~/global/networks/demo-network"
    selfLink: "~/zones/us-central1-c/instanceGroups/k8s-ig--0123456789abcdef"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-c"
