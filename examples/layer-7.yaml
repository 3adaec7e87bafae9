# Standalone NEGs for an HTTPS load balancer, and pods that roll without failed requests. See docs/layer-7.md.
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations:
    cloud.google.com/neg: '{"exposed_ports": {"80": {"name": "shop"}}, "zones": ["*"]}'
spec:
  type: NodePort # ClusterIP will do if the endpoints are pods.
  selector: {app: shop}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  minReadySeconds: 30 # For endpoints that are nodes, under the policy Local.
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      readinessGates:
        - conditionType: cloud.google.com/load-balancer-neg-ready
      terminationGracePeriodSeconds: 90
      containers:
        - name: shop
          image: registry.example.com/team/shop # Yours, which serves HTTP on port 8080.
          lifecycle:
            preStop: {sleep: {seconds: 60}}
