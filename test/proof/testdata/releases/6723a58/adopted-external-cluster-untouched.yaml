installation: {}
services:
- metadata:
    creationTimestamp: "2026-12-25T02:52:23Z"
    finalizers: ["gke.networking.io/l4-netlb-v1","service.kubernetes.io/load-balancer-cleanup","gcelb.io/load-balancer"]
    name: "external-cluster"
    namespace: "default"
    uid: "7bbf24a2-657e-4b9f-82c7-25cd8cb50965"
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "192.0.2.168"
    clusterIPs: ["192.0.2.168"]
    externalTrafficPolicy: "Cluster"
    internalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ipFamilyPolicy: "SingleStack"
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":80,"nodePort":31756}]
    selector: {"app":"external-cluster"}
    sessionAffinity: "None"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_129d6714afb85750","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"203.0.113.11","ipMode":"VIP"}]}
resources:
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["10256"]}]
    description: '{"kubernetes.io/cluster-id":"0123456789abcdef"}'
    destinationRanges: ["203.0.113.11"]
    direction: "INGRESS"
    name: "k8s-0123456789abcdef-node-http-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-node-http-hc"
    sourceRanges: ["130.211.0.0/22","35.191.0.0/16","209.85.152.0/22","209.85.204.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["80"]}]
    description: '{"kubernetes.io/service-name":"default/external-cluster", "kubernetes.io/service-ip":"203.0.113.11"}'
    destinationRanges: ["203.0.113.11"]
    direction: "INGRESS"
    name: "k8s-fw-a7bbf24a2657e4b9f82c725cd8cb5096"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-fw-a7bbf24a2657e4b9f82c725cd8cb5096"
    sourceRanges: ["0.0.0.0/0"]
    targetTags: ["demo-node"]
  forwardingRules:
  - IPAddress: "203.0.113.11"
    IPProtocol: "TCP"
    description: '{"kubernetes.io/service-name":"default/external-cluster"}'
    loadBalancingScheme: "EXTERNAL"
    name: "a7bbf24a2657e4b9f82c725cd8cb5096"
    networkTier: "PREMIUM"
    portRange: "80-80"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/a7bbf24a2657e4b9f82c725cd8cb5096"
    target: "~/regions/us-central1/targetPools/a7bbf24a2657e4b9f82c725cd8cb5096"
  httpHealthChecks:
  - checkIntervalSec: 8
    description: '{"kubernetes.io/service-name":"k8s-0123456789abcdef-node"}'
    healthyThreshold: 1
    name: "k8s-0123456789abcdef-node"
    port: 10256
    requestPath: "/healthz"
    selfLink: "~/global/httpHealthChecks/k8s-0123456789abcdef-node"
    timeoutSec: 1
    unhealthyThreshold: 3
  targetPools:
  - description: '{"kubernetes.io/service-name":"default/external-cluster"}'
    healthChecks: ["~/global/httpHealthChecks/k8s-0123456789abcdef-node"]
    instances: ["~/zones/us-central1-c/instances/demo-node-c2","~/zones/us-central1-a/instances/demo-node-a1","~/zones/us-central1-a/instances/demo-node-a2","~/zones/us-central1-b/instances/demo-node-b1","~/zones/us-central1-b/instances/demo-node-b2","~/zones/us-central1-c/instances/demo-node-c1"]
    name: "a7bbf24a2657e4b9f82c725cd8cb5096"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/targetPools/a7bbf24a2657e4b9f82c725cd8cb5096"
    sessionAffinity: "NONE"
