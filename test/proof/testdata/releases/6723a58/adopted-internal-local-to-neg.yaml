installation: {}
services:
- metadata:
    annotations: {"gcelb.io/backend":"neg","networking.gke.io/load-balancer-type":"Internal"}
    creationTimestamp: "2026-12-25T02:52:56Z"
    finalizers: ["gke.networking.io/l4-ilb-v1","service.kubernetes.io/load-balancer-cleanup","gcelb.io/load-balancer"]
    name: "internal-local"
    namespace: "default"
    uid: "ee37c3de-197c-45cf-a2b5-86d1a0a470f2"
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "192.0.2.124"
    clusterIPs: ["192.0.2.124"]
    externalTrafficPolicy: "Local"
    healthCheckNodePort: 32186
    internalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ipFamilyPolicy: "SingleStack"
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":80,"nodePort":31941}]
    selector: {"app":"internal-local"}
    sessionAffinity: "None"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:23Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_798928a074daaefb","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"10.128.1.11","ipMode":"VIP"}]}
resources:
  backendServices:
  - backends: [{"balancingMode":"CONNECTION","group":"~/zones/us-central1-a/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-b/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-c/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"}]
    connectionDraining: {}
    description: '{"kubernetes.io/service-name":"default/internal-local"}'
    healthChecks: ["~/global/healthChecks/aee37c3de197c45cfa2b586d1a0a470f"]
    loadBalancingScheme: "INTERNAL"
    name: "aee37c3de197c45cfa2b586d1a0a470f"
    protocol: "TCP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/backendServices/aee37c3de197c45cfa2b586d1a0a470f"
    sessionAffinity: "NONE"
    timeoutSec: 30
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["32186"]}]
    direction: "INGRESS"
    name: "aee37c3de197c45cfa2b586d1a0a470f-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/aee37c3de197c45cfa2b586d1a0a470f-hc"
    sourceRanges: ["35.191.0.0/16","209.85.152.0/22","209.85.204.0/22","130.211.0.0/22"]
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
    description: '{"kubernetes.io/service-name":"default/internal-local"}'
    healthyThreshold: 1
    httpHealthCheck: {"port":32186,"requestPath":"/healthz"}
    name: "aee37c3de197c45cfa2b586d1a0a470f"
    selfLink: "~/global/healthChecks/aee37c3de197c45cfa2b586d1a0a470f"
    timeoutSec: 1
    type: "HTTP"
    unhealthyThreshold: 3
  networkEndpointGroups:
  - description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    endpoints: [{"instance":"demo-node-a1","ipAddress":"10.128.0.2"},{"instance":"demo-node-a2","ipAddress":"10.128.0.3"}]
    name: "k8s-0123456789abcdef-gcelb-e9d083"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP"
    selfLink: "~/zones/us-central1-a/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-a"
  - description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    endpoints: [{"instance":"demo-node-b1","ipAddress":"10.128.0.4"},{"instance":"demo-node-b2","ipAddress":"10.128.0.5"}]
    name: "k8s-0123456789abcdef-gcelb-e9d083"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP"
    selfLink: "~/zones/us-central1-b/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-b"
  - description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    endpoints: [{"instance":"demo-node-c1","ipAddress":"10.128.0.6"},{"instance":"demo-node-c2","ipAddress":"10.128.0.7"}]
    name: "k8s-0123456789abcdef-gcelb-e9d083"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP"
    selfLink: "~/zones/us-central1-c/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-c"
