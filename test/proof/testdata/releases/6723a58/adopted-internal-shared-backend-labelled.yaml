installation: {}
services:
- metadata:
    annotations: {"alpha.cloud.google.com/load-balancer-backend-share":"true","gcelb.io/labels":"team=web","networking.gke.io/load-balancer-type":"Internal"}
    creationTimestamp: "2026-12-25T02:56:12Z"
    finalizers: ["gke.networking.io/l4-ilb-v1","service.kubernetes.io/load-balancer-cleanup","gcelb.io/load-balancer"]
    name: "internal-shared-backend"
    namespace: "default"
    uid: "6501abf9-36f0-42b0-ab30-cb68cbe72d66"
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "192.0.2.212"
    clusterIPs: ["192.0.2.212"]
    externalTrafficPolicy: "Cluster"
    internalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ipFamilyPolicy: "SingleStack"
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":80,"nodePort":31669}]
    selector: {"app":"internal-shared-backend"}
    sessionAffinity: "None"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:21Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_cf288c51e18b2350","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"10.128.1.11","ipMode":"VIP"}]}
resources:
  backendServices:
  - backends: [{"group":"~/zones/us-central1-b/instanceGroups/k8s-ig--0123456789abcdef"},{"group":"~/zones/us-central1-c/instanceGroups/k8s-ig--0123456789abcdef"},{"group":"~/zones/us-central1-a/instanceGroups/k8s-ig--0123456789abcdef"}]
    healthChecks: ["~/global/healthChecks/k8s-0123456789abcdef-node"]
    loadBalancingScheme: "INTERNAL"
    name: "k8s-0123456789abcdef-internal-tcp-nmv1-6eef6648406c333a"
    protocol: "TCP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/backendServices/k8s-0123456789abcdef-internal-tcp-nmv1-6eef6648406c333a"
    sessionAffinity: "NONE"
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["10256"]}]
    direction: "INGRESS"
    name: "k8s-0123456789abcdef-node-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-node-hc"
    sourceRanges: ["130.211.0.0/22","35.191.0.0/16","209.85.152.0/22","209.85.204.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["80"]}]
    description: '{"kubernetes.io/service-name":"default/internal-shared-backend", "kubernetes.io/service-ip":"10.128.1.11"}'
    destinationRanges: ["10.128.1.11"]
    direction: "INGRESS"
    name: "k8s-fw-a6501abf936f042b0ab30cb68cbe72d6"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-fw-a6501abf936f042b0ab30cb68cbe72d6"
    sourceRanges: ["0.0.0.0/0"]
    targetTags: ["demo-node"]
  forwardingRules:
  - IPAddress: "10.128.1.11"
    IPProtocol: "TCP"
    backendService: "~/regions/us-central1/backendServices/k8s-0123456789abcdef-internal-tcp-nmv1-6eef6648406c333a"
    description: '{"kubernetes.io/service-name":"default/internal-shared-backend"}'
    labels: {"gcelb-managed":"zkfs","team":"web"}
    loadBalancingScheme: "INTERNAL"
    name: "a6501abf936f042b0ab30cb68cbe72d6"
    network: "~/global/networks/demo-network"
    networkTier: "PREMIUM"
    ports: ["80"]
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/a6501abf936f042b0ab30cb68cbe72d6"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
  healthChecks:
  - checkIntervalSec: 8
    healthyThreshold: 1
    httpHealthCheck: {"port":10256,"requestPath":"/healthz"}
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
