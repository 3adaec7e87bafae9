installation: {}
services:
- metadata:
    annotations: {"gcelb.io/backend":"neg"}
    creationTimestamp: "2026-12-25T02:52:32Z"
    finalizers: ["gke.networking.io/l4-netlb-v1","service.kubernetes.io/load-balancer-cleanup","gcelb.io/load-balancer"]
    name: "external-local"
    namespace: "default"
    uid: "7b3835b3-88ef-4cb3-9300-5ae014c53039"
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "192.0.2.107"
    clusterIPs: ["192.0.2.107"]
    externalTrafficPolicy: "Local"
    healthCheckNodePort: 32418
    internalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ipFamilyPolicy: "SingleStack"
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":80,"nodePort":32709}]
    selector: {"app":"external-local"}
    sessionAffinity: "None"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:23Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_c075d855d2e877d3","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"203.0.113.11","ipMode":"VIP"}]}
resources:
  backendServices:
  - backends: [{"balancingMode":"CONNECTION","group":"~/zones/us-central1-a/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-b/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-c/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"}]
    connectionDraining: {}
    description: '{"kubernetes.io/service-name":"default/external-local","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthChecks: ["~/regions/us-central1/healthChecks/a7b3835b388ef4cb393005ae014c5303"]
    loadBalancingScheme: "EXTERNAL"
    name: "a7b3835b388ef4cb393005ae014c5303-external-tcp"
    protocol: "TCP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/backendServices/a7b3835b388ef4cb393005ae014c5303-external-tcp"
    sessionAffinity: "NONE"
    timeoutSec: 30
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["32418"]}]
    description: '{"kubernetes.io/service-name":"default/external-local", "kubernetes.io/service-ip":"203.0.113.11"}'
    destinationRanges: ["203.0.113.11"]
    direction: "INGRESS"
    name: "k8s-a7b3835b388ef4cb393005ae014c5303-http-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-a7b3835b388ef4cb393005ae014c5303-http-hc"
    sourceRanges: ["130.211.0.0/22","35.191.0.0/16","209.85.152.0/22","209.85.204.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["80"]}]
    description: '{"kubernetes.io/service-name":"default/external-local", "kubernetes.io/service-ip":"203.0.113.11"}'
    destinationRanges: ["203.0.113.11"]
    direction: "INGRESS"
    name: "k8s-fw-a7b3835b388ef4cb393005ae014c5303"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-fw-a7b3835b388ef4cb393005ae014c5303"
    sourceRanges: ["0.0.0.0/0"]
    targetTags: ["demo-node"]
  forwardingRules:
  - IPAddress: "203.0.113.11"
    IPProtocol: "TCP"
    backendService: "~/regions/us-central1/backendServices/a7b3835b388ef4cb393005ae014c5303-external-tcp"
    description: '{"kubernetes.io/service-name":"default/external-local"}'
    loadBalancingScheme: "EXTERNAL"
    name: "a7b3835b388ef4cb393005ae014c5303"
    networkTier: "PREMIUM"
    portRange: "80-80"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/a7b3835b388ef4cb393005ae014c5303"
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
  regionHealthChecks:
  - checkIntervalSec: 8
    description: '{"kubernetes.io/service-name":"default/external-local","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthyThreshold: 1
    httpHealthCheck: {"port":32418,"proxyHeader":"NONE","requestPath":"/healthz"}
    name: "a7b3835b388ef4cb393005ae014c5303"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/healthChecks/a7b3835b388ef4cb393005ae014c5303"
    timeoutSec: 1
    type: "HTTP"
    unhealthyThreshold: 3
