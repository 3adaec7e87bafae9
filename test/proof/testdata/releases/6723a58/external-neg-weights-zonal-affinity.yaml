installation: {}
services:
- metadata:
    annotations: {"gcelb.io/backend":"neg","networking.gke.io/weighted-load-balancing":"pods-per-node"}
    creationTimestamp: "2000-01-01T00:00:00Z"
    finalizers: ["gcelb.io/load-balancer","service.kubernetes.io/load-balancer-cleanup"]
    name: "web"
    namespace: "default"
    uid: "f044a0d7-b140-54c0-955e-01ced848b272"
  spec:
    externalTrafficPolicy: "Local"
    healthCheckNodePort: 32593
    ipFamilies: ["IPv4"]
    ports: [{"protocol":"TCP","port":80}]
    sessionAffinity: "None"
    trafficDistribution: "PreferSameZone"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:03Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_d047392b5a046627","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"203.0.113.2","ipMode":"VIP"}]}
resources:
  addresses:
  - address: "203.0.113.2"
    addressType: "EXTERNAL"
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    name: "af044a0d7b14054c0955e01ced848b27"
    networkTier: "PREMIUM"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/addresses/af044a0d7b14054c0955e01ced848b27"
    status: "IN_USE"
    users: ["~/regions/us-central1/forwardingRules/af044a0d7b14054c0955e01ced848b27"]
  backendServices:
  - backends: [{"balancingMode":"CONNECTION","group":"~/zones/us-central1-a/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-b/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-c/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"}]
    connectionDraining: {}
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthChecks: ["~/regions/us-central1/healthChecks/af044a0d7b14054c0955e01ced848b27"]
    loadBalancingScheme: "EXTERNAL"
    localityLbPolicy: "WEIGHTED_MAGLEV"
    name: "af044a0d7b14054c0955e01ced848b27-external-tcp"
    protocol: "TCP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/backendServices/af044a0d7b14054c0955e01ced848b27-external-tcp"
    sessionAffinity: "NONE"
    timeoutSec: 30
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["32593"]}]
    description: '{"kubernetes.io/service-name":"default/web","kubernetes.io/service-ip":"203.0.113.2","gcelb.io/cluster-id":"0123456789abcdef"}'
    destinationRanges: ["203.0.113.2"]
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-af044a0d7b14054c0955e01ced848b27-http-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-af044a0d7b14054c0955e01ced848b27-http-hc"
    sourceRanges: ["35.191.0.0/16","130.211.0.0/22","209.85.152.0/22","209.85.204.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["80"]}]
    description: '{"kubernetes.io/service-name":"default/web","kubernetes.io/service-ip":"203.0.113.2","gcelb.io/cluster-id":"0123456789abcdef"}'
    destinationRanges: ["203.0.113.2"]
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-fw-af044a0d7b14054c0955e01ced848b27"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-fw-af044a0d7b14054c0955e01ced848b27"
    sourceRanges: ["0.0.0.0/0"]
    targetTags: ["demo-node"]
  forwardingRules:
  - IPAddress: "203.0.113.2"
    IPProtocol: "TCP"
    backendService: "~/regions/us-central1/backendServices/af044a0d7b14054c0955e01ced848b27-external-tcp"
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    loadBalancingScheme: "EXTERNAL"
    name: "af044a0d7b14054c0955e01ced848b27"
    networkTier: "PREMIUM"
    ports: ["80"]
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/af044a0d7b14054c0955e01ced848b27"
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
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthyThreshold: 1
    httpHealthCheck: {"port":32593,"proxyHeader":"NONE","requestPath":"/healthz"}
    name: "af044a0d7b14054c0955e01ced848b27"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/healthChecks/af044a0d7b14054c0955e01ced848b27"
    timeoutSec: 1
    type: "HTTP"
    unhealthyThreshold: 3
