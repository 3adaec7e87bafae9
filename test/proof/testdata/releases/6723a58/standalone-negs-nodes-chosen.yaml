installation: {"args":["--serve-negs"],"pods":["a1"]}
services:
- metadata:
    annotations: {"cloud.google.com/neg":"{\"exposed_ports\": {\"80\": {}}}","cloud.google.com/neg-status":"{\"network_endpoint_groups\":{\"80\":\"k8s1-01234567-default-web-80-7c3a6e37\"},\"zones\":[\"us-central1-a\",\"us-central1-b\",\"us-central1-c\"]}"}
    creationTimestamp: "2000-01-01T00:00:00Z"
    name: "web"
    namespace: "default"
    uid: "f044a0d7-b140-54c0-955e-01ced848b272"
  spec:
    externalTrafficPolicy: "Local"
    healthCheckNodePort: 32593
    ipFamilies: ["IPv4"]
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":8080,"nodePort":31370}]
    selector: {"app":"web"}
    sessionAffinity: "None"
    type: "NodePort"
  status:
    loadBalancer: {}
resources:
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["31370"]}]
    description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-0123456789abcdef-gcelb-neg-nodes"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-gcelb-neg-nodes"
    sourceRanges: ["35.191.0.0/16","130.211.0.0/22"]
    targetTags: ["demo-node"]
  networkEndpointGroups:
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"nodes","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    endpoints: [{"instance":"demo-node-a1","ipAddress":"10.128.0.2","port":31370}]
    name: "k8s1-01234567-default-web-80-7c3a6e37"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-a/networkEndpointGroups/k8s1-01234567-default-web-80-7c3a6e37"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-a"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"nodes","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    name: "k8s1-01234567-default-web-80-7c3a6e37"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-b/networkEndpointGroups/k8s1-01234567-default-web-80-7c3a6e37"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-b"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"nodes","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    name: "k8s1-01234567-default-web-80-7c3a6e37"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-c/networkEndpointGroups/k8s1-01234567-default-web-80-7c3a6e37"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-c"
