installation: {}
services:
- metadata:
    creationTimestamp: "2000-01-01T00:00:00Z"
    finalizers: ["gcelb.io/load-balancer","service.kubernetes.io/load-balancer-cleanup"]
    name: "web"
    namespace: "default"
    uid: "f044a0d7-b140-54c0-955e-01ced848b272"
  spec:
    externalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ports: [{"protocol":"TCP","port":80}]
    sessionAffinity: "None"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:36Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_e9a8ee45c3e7a68e","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"203.0.113.2","ipMode":"VIP"}]}
resources:
  addresses:
  - address: "203.0.113.2"
    addressType: "EXTERNAL"
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    name: "af044a0d7b14054c0955e01ced848b27-2"
    networkTier: "PREMIUM"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/addresses/af044a0d7b14054c0955e01ced848b27-2"
    status: "IN_USE"
    users: ["~/regions/us-central1/forwardingRules/af044a0d7b14054c0955e01ced848b27"]
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["10256"]}]
    description: '{"kubernetes.io/cluster-id":"0123456789abcdef","gcelb.io/cluster-id":"0123456789abcdef"}'
    destinationRanges: ["203.0.113.2"]
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-0123456789abcdef-node-http-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-node-http-hc"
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
    description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    loadBalancingScheme: "EXTERNAL"
    name: "af044a0d7b14054c0955e01ced848b27"
    networkTier: "PREMIUM"
    portRange: "80-80"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/af044a0d7b14054c0955e01ced848b27"
    target: "~/regions/us-central1/targetPools/af044a0d7b14054c0955e01ced848b27"
  httpHealthChecks:
  - checkIntervalSec: 8
    description: '{"kubernetes.io/service-name":"k8s-0123456789abcdef-node","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthyThreshold: 1
    name: "k8s-0123456789abcdef-node"
    port: 10256
    requestPath: "/healthz"
    selfLink: "~/global/httpHealthChecks/k8s-0123456789abcdef-node"
    timeoutSec: 1
    unhealthyThreshold: 3
  targetPools:
  - description: '{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthChecks: ["~/global/httpHealthChecks/k8s-0123456789abcdef-node"]
    instances: ["~/zones/us-central1-a/instances/demo-node-a1","~/zones/us-central1-a/instances/demo-node-a2","~/zones/us-central1-b/instances/demo-node-b1","~/zones/us-central1-b/instances/demo-node-b2","~/zones/us-central1-c/instances/demo-node-c1","~/zones/us-central1-c/instances/demo-node-c2"]
    name: "af044a0d7b14054c0955e01ced848b27"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/targetPools/af044a0d7b14054c0955e01ced848b27"
    sessionAffinity: "NONE"
