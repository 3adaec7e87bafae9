installation: {"args":["--serve-unclassed=false"]}
services:
- metadata:
    annotations: {"gcelb.io/backend":"neg","networking.gke.io/load-balancer-type":"Internal"}
    creationTimestamp: "2000-01-01T00:00:00Z"
    finalizers: ["gcelb.io/load-balancer"]
    name: "web"
    namespace: "default"
    uid: "f044a0d7-b140-54c0-955e-01ced848b272"
  spec:
    externalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    loadBalancerClass: "gcelb.io/gce"
    ports: [{"protocol":"TCP","port":80}]
    sessionAffinity: "None"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:03Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_a2fe152341880a5a","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"10.128.15.253","ipMode":"VIP"}]}
resources:
  addresses:
  - address: "10.128.15.253"
    addressType: "INTERNAL"
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    name: "af044a0d7b14054c0955e01ced848b27"
    networkTier: "PREMIUM"
    purpose: "SHARED_LOADBALANCER_VIP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/addresses/af044a0d7b14054c0955e01ced848b27"
    status: "IN_USE"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    users: ["~/regions/us-central1/forwardingRules/af044a0d7b14054c0955e01ced848b27"]
  backendServices:
  - backends: [{"balancingMode":"CONNECTION","group":"~/zones/us-central1-a/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-b/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"},{"balancingMode":"CONNECTION","group":"~/zones/us-central1-c/networkEndpointGroups/k8s-0123456789abcdef-gcelb-e9d083"}]
    connectionDraining: {}
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthChecks: ["~/global/healthChecks/k8s-0123456789abcdef-gcelb-node"]
    loadBalancingScheme: "INTERNAL"
    name: "af044a0d7b14054c0955e01ced848b27"
    protocol: "TCP"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/backendServices/af044a0d7b14054c0955e01ced848b27"
    sessionAffinity: "NONE"
    timeoutSec: 30
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["10256"]}]
    description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-0123456789abcdef-gcelb-node-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-gcelb-node-hc"
    sourceRanges: ["35.191.0.0/16","130.211.0.0/22","209.85.152.0/22","209.85.204.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["80"]}]
    description: '{"kubernetes.io/service-name":"default/web","kubernetes.io/service-ip":"10.128.15.253","gcelb.io/cluster-id":"0123456789abcdef"}'
    destinationRanges: ["10.128.15.253"]
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-fw-af044a0d7b14054c0955e01ced848b27"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-fw-af044a0d7b14054c0955e01ced848b27"
    sourceRanges: ["0.0.0.0/0"]
    targetTags: ["demo-node"]
  forwardingRules:
  - IPAddress: "10.128.15.253"
    IPProtocol: "TCP"
    backendService: "~/regions/us-central1/backendServices/af044a0d7b14054c0955e01ced848b27"
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    loadBalancingScheme: "INTERNAL"
    name: "af044a0d7b14054c0955e01ced848b27"
    network: "~/global/networks/demo-network"
    networkTier: "PREMIUM"
    ports: ["80"]
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/af044a0d7b14054c0955e01ced848b27"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
  healthChecks:
  - checkIntervalSec: 8
    description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    healthyThreshold: 1
    httpHealthCheck: {"port":10256,"proxyHeader":"NONE","requestPath":"/healthz"}
    name: "k8s-0123456789abcdef-gcelb-node"
    selfLink: "~/global/healthChecks/k8s-0123456789abcdef-gcelb-node"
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
