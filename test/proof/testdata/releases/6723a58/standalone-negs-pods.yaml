installation: {"args":["--serve-negs"],"aliasRanges":true,"pods":["a1","b1"]}
services:
- metadata:
    annotations: {"cloud.google.com/neg":"{\"exposed_ports\": {\"80\": {}, \"443\": {}}}","cloud.google.com/neg-status":"{\"network_endpoint_groups\":{\"443\":\"k8s1-01234567-default-web-443-148f4f5d\",\"80\":\"k8s1-01234567-default-web-80-7c3a6e37\"},\"zones\":[\"us-central1-a\",\"us-central1-b\",\"us-central1-c\"]}"}
    creationTimestamp: "2000-01-01T00:00:00Z"
    name: "web"
    namespace: "default"
    uid: "f044a0d7-b140-54c0-955e-01ced848b272"
  spec:
    externalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":8080,"nodePort":31370},{"name":"p443","protocol":"TCP","port":443,"targetPort":8443,"nodePort":30978}]
    selector: {"app":"web"}
    sessionAffinity: "None"
    type: "NodePort"
  status:
    loadBalancer: {}
- metadata:
    annotations: {"cloud.google.com/neg":"{\"exposed_ports\": {\"80\": {\"name\": \"other\"}}}","cloud.google.com/neg-status":"{\"network_endpoint_groups\":{\"80\":\"other\"},\"zones\":[\"us-central1-a\",\"us-central1-b\",\"us-central1-c\"]}","gcelb.io/neg-endpoints":"nodes"}
    creationTimestamp: "2000-01-01T00:00:30Z"
    name: "other"
    namespace: "default"
    uid: "edcd342a-7732-5e3a-9cf4-7c9b58d48114"
  spec:
    externalTrafficPolicy: "Cluster"
    ipFamilies: ["IPv4"]
    ports: [{"name":"p80","protocol":"TCP","port":80,"targetPort":8080,"nodePort":32497}]
    selector: {"app":"other"}
    sessionAffinity: "None"
    type: "NodePort"
  status:
    loadBalancer: {}
resources:
  firewalls:
  - allowed: [{"IPProtocol":"tcp","ports":["32497"]}]
    description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-0123456789abcdef-gcelb-neg-nodes"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-gcelb-neg-nodes"
    sourceRanges: ["35.191.0.0/16","130.211.0.0/22"]
    targetTags: ["demo-node"]
  - allowed: [{"IPProtocol":"tcp","ports":["8080","8443"]}]
    description: '{"gcelb.io/cluster-id":"0123456789abcdef"}'
    destinationRanges: ["10.4.0.0/22","10.4.12.0/22","10.4.16.0/22","10.4.20.0/22","10.4.4.0/22","10.4.8.0/22"]
    direction: "INGRESS"
    logConfig: {}
    name: "k8s-0123456789abcdef-gcelb-neg-pods"
    network: "~/global/networks/demo-network"
    priority: 1000
    selfLink: "~/global/firewalls/k8s-0123456789abcdef-gcelb-neg-pods"
    sourceRanges: ["35.191.0.0/16","130.211.0.0/22"]
    targetTags: ["demo-node"]
  networkEndpointGroups:
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"443","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"pods","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    endpoints: [{"instance":"demo-node-a1","ipAddress":"10.4.0.2","port":8443}]
    name: "k8s1-01234567-default-web-443-148f4f5d"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-a/networkEndpointGroups/k8s1-01234567-default-web-443-148f4f5d"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-a"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"pods","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    endpoints: [{"instance":"demo-node-a1","ipAddress":"10.4.0.2","port":8080}]
    name: "k8s1-01234567-default-web-80-7c3a6e37"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-a/networkEndpointGroups/k8s1-01234567-default-web-80-7c3a6e37"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-a"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"other","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"nodes","gcelb.io/service-uid":"edcd342a-7732-5e3a-9cf4-7c9b58d48114"}'
    endpoints: [{"instance":"demo-node-a1","ipAddress":"10.128.0.2","port":32497},{"instance":"demo-node-a2","ipAddress":"10.128.0.3","port":32497}]
    name: "other"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-a/networkEndpointGroups/other"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-a"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"443","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"pods","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    endpoints: [{"instance":"demo-node-b1","ipAddress":"10.4.8.2","port":8443}]
    name: "k8s1-01234567-default-web-443-148f4f5d"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-b/networkEndpointGroups/k8s1-01234567-default-web-443-148f4f5d"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-b"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"pods","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    endpoints: [{"instance":"demo-node-b1","ipAddress":"10.4.8.2","port":8080}]
    name: "k8s1-01234567-default-web-80-7c3a6e37"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-b/networkEndpointGroups/k8s1-01234567-default-web-80-7c3a6e37"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-b"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"other","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"nodes","gcelb.io/service-uid":"edcd342a-7732-5e3a-9cf4-7c9b58d48114"}'
    endpoints: [{"instance":"demo-node-b1","ipAddress":"10.128.0.4","port":32497},{"instance":"demo-node-b2","ipAddress":"10.128.0.5","port":32497}]
    name: "other"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-b/networkEndpointGroups/other"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-b"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"443","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"pods","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    name: "k8s1-01234567-default-web-443-148f4f5d"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-c/networkEndpointGroups/k8s1-01234567-default-web-443-148f4f5d"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-c"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"web","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"pods","gcelb.io/service-uid":"f044a0d7-b140-54c0-955e-01ced848b272"}'
    name: "k8s1-01234567-default-web-80-7c3a6e37"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-c/networkEndpointGroups/k8s1-01234567-default-web-80-7c3a6e37"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-c"
  - description: '{"cluster-uid":"11111111-2222-3333-4444-555555555555","namespace":"default","service-name":"other","port":"80","gcelb.io/cluster-id":"0123456789abcdef","gcelb.io/neg-endpoints":"nodes","gcelb.io/service-uid":"edcd342a-7732-5e3a-9cf4-7c9b58d48114"}'
    endpoints: [{"instance":"demo-node-c1","ipAddress":"10.128.0.6","port":32497},{"instance":"demo-node-c2","ipAddress":"10.128.0.7","port":32497}]
    name: "other"
    network: "~/global/networks/demo-network"
    networkEndpointType: "GCE_VM_IP_PORT"
    selfLink: "~/zones/us-central1-c/networkEndpointGroups/other"
    subnetwork: "~/regions/us-central1/subnetworks/demo-subnet"
    zone: "~/zones/us-central1-c"
