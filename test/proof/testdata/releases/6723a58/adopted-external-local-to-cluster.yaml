installation: {}
services:
- metadata:
    creationTimestamp: "2026-12-25T02:52:32Z"
    finalizers: ["gke.networking.io/l4-netlb-v1","service.kubernetes.io/load-balancer-cleanup","gcelb.io/load-balancer"]
    name: "external-local"
    namespace: "default"
    uid: "7b3835b3-88ef-4cb3-9300-5ae014c53039"
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "192.0.2.107"
    clusterIPs: ["192.0.2.107"]
    externalTrafficPolicy: "Cluster"
    internalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ipFamilyPolicy: "SingleStack"
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":80,"nodePort":32709}]
    selector: {"app":"external-local"}
    sessionAffinity: "ClientIP"
    type: "LoadBalancer"
  status:
    conditions: [{"type":"LoadBalancerReady","status":"True","lastTransitionTime":"2000-01-01T00:01:52Z","reason":"Ready","message":"The load balancer is ready."},{"type":"LoadBalancerObserved","status":"True","lastTransitionTime":"2000-01-01T00:00:00Z","reason":"Digest_eba848b065aa13da","message":"LoadBalancerReady is about the spec and annotations that have this digest. gcelb wait compares it."}]
    loadBalancer: {"ingress":[{"ip":"203.0.113.11","ipMode":"VIP"}]}
resources:
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["10256"]}]
    description: '{"kubernetes.io/cluster-id":"0123456789abcdef","gcelb.io/cluster-id":"0123456789abcdef"}'
    destinationRanges: ["203.0.113.11"]
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-0123456789abcdef-node-http-hc"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-node-http-hc"
    sourceRanges: ["35.191.0.0/16","130.211.0.0/22","209.85.152.0/22","209.85.204.0/22"]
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
    description: '{"kubernetes.io/service-name":"default/external-local"}'
    loadBalancingScheme: "EXTERNAL"
    name: "a7b3835b388ef4cb393005ae014c5303"
    networkTier: "PREMIUM"
    portRange: "80-80"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/forwardingRules/a7b3835b388ef4cb393005ae014c5303"
    target: "~/regions/us-central1/targetPools/a7b3835b388ef4cb393005ae014c5303"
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
  - description: '{"kubernetes.io/service-name":"default/external-local","gcelb.io/cluster-id":"0123456789abcdef"}'
    healthChecks: ["~/global/httpHealthChecks/k8s-0123456789abcdef-node"]
    instances: ["~/zones/us-central1-a/instances/demo-node-a1","~/zones/us-central1-a/instances/demo-node-a2","~/zones/us-central1-b/instances/demo-node-b1","~/zones/us-central1-b/instances/demo-node-b2","~/zones/us-central1-c/instances/demo-node-c1","~/zones/us-central1-c/instances/demo-node-c2"]
    name: "a7b3835b388ef4cb393005ae014c5303"
    region: "~/regions/us-central1"
    selfLink: "~/regions/us-central1/targetPools/a7b3835b388ef4cb393005ae014c5303"
    sessionAffinity: "CLIENT_IP"
