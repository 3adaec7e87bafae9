installation: {}
services:
- metadata:
    annotations: {"networking.gke.io/load-balancer-type":"Internal"}
    creationTimestamp: "2026-12-25T02:52:40Z"
    finalizers: ["gke.networking.io/l4-ilb-v1","service.kubernetes.io/load-balancer-cleanup","gcelb.io/load-balancer"]
    name: "internal-cluster"
    namespace: "default"
    uid: "fb199c37-b885-4eca-8086-3a284b872528"
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "192.0.2.198"
    clusterIPs: ["192.0.2.198"]
    externalTrafficPolicy: "Cluster"
    internalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ipFamilyPolicy: "SingleStack"
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":80,"nodePort":31689}]
    selector: {"app":"internal-cluster"}
    sessionAffinity: "None"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_3b9b5a33752ebc6a","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"10.128.1.11","ipMode":"VIP"}]}
resources:
  backendServices:
  - backends: [{"group":"~/zones/us-central1-a/instanceGroups/k8s-ig--0123456789abcdef"},{"group":"~/zones/us-central1-b/instanceGroups/k8s-ig--0123456789abcdef"},{"group":"~/zones/us-central1-c/instanceGroups/k8s-ig--0123456789abcdef"}]
    description: '{"kubernetes.io/service-name":"default/internal-cluster"}'
    healthChecks: ["~/global/healthChecks/k8s-0123456789abcdef-node"]
    loadBalancingScheme: "INTERNAL"
    name: "afb199c37b8854eca80863a284b87252"
    protocol: "TCP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/backendServices/afb199c37b8854eca80863a284b87252"
    sessionAffinity: "NONE"
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["10256"]}]
    direction: "INGRESS"
    name: "k8s-0123456789abcdef-node-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-node-hc"
    sourceRanges: ["209.85.204.0/22","130.211.0.0/22","35.191.0.0/16","209.85.152.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["80"]}]
    description: '{"kubernetes.io/service-name":"default/internal-cluster", "kubernetes.io/service-ip":"10.128.1.11"}'
    destinationRanges: ["10.128.1.11"]
    direction: "INGRESS"
    name: "k8s-fw-afb199c37b8854eca80863a284b87252"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-fw-afb199c37b8854eca80863a284b87252"
    sourceRanges: ["0.0.0.0/0"]
    targetTags: ["demo-node"]
  forwardingRules:
  - IPAddress: "10.128.1.11"
    IPProtocol: "TCP"
    backendService: "~/regions/us-central1/backendServices/afb199c37b8854eca80863a284b87252"
    description: '{"kubernetes.io/service-name":"default/internal-cluster"}'
    loadBalancingScheme: "INTERNAL"
    name: "afb199c37b8854eca80863a284b87252"
    network: "~/global/networks/demo-network"
    networkTier: "PREMIUM"
    ports: ["80"]
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/afb199c37b8854eca80863a284b87252"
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
