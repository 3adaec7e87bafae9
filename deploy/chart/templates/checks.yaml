{{- /* What the schema cannot say as clearly. */ -}}
{{- $controller := .Values.controller }}
{{- $proxy := .Values.nodeProxy }}
{{- $metrics := .Values.metrics }}
{{- $standalone := eq $controller.mode "standalone" }}
{{- if and (hasKey .Values "enabled") (not .Values.enabled) }}
{{- fail "enabled=false works only through a parent chart; give its dependency \"condition: gcelb.enabled\"" }}
{{- end }}

{{- if and $controller.routes $standalone }}
{{- fail "controller.routes needs controller.mode=ccm" }}
{{- end }}
{{- if and $controller.routes (not (and .Values.clusterCIDR $controller.clusterName)) }}
{{- fail "controller.routes needs clusterCIDR and controller.clusterName" }}
{{- end }}
{{- /* Compute Engine would refuse every route, and no node would take pods. A route's name has only the first 26 characters. */}}
{{- if and $controller.routes (not (regexMatch "^[a-z][-a-z0-9]*$" (trunc 26 $controller.clusterName))) }}
{{- fail "controller.clusterName begins the names of routes; start it with a letter, and use only a-z, 0-9 and dashes" }}
{{- end }}
{{- if and ($controller.nodeIPAM).enabled (or $standalone (not .Values.clusterCIDR)) }}
{{- fail "controller.nodeIPAM needs controller.mode=ccm and clusterCIDR" }}
{{- end }}
{{- if and $controller.routes ($controller.nodeIPAM).enabled (eq (toString $controller.nodeIPAM.allocator) "CloudAllocator") }}
{{- fail "the VPC delivers CloudAllocator's ranges itself, and takes no route to them; set controller.routes=false" }}
{{- end }}

{{- if and .Values.cloudConfigMap .Values.cloudConfigHostPath }}
{{- fail "set only one of cloudConfigMap and cloudConfigHostPath" }}
{{- end }}
{{- $inlineConfig := not (or .Values.cloudConfigMap .Values.cloudConfigHostPath) }}
{{- /* One word with no section or comment, such as a file's name, is no valid gce.conf. */}}
{{- if and $controller.enabled $inlineConfig (regexMatch `^[\w./~-]+$` (.Values.cloudConfig | default "")) }}
{{- fail "cloudConfig is the text of gce.conf, not its path; use --set-file=cloudConfig=PATH" }}
{{- end }}
{{- if and .Values.credentialsSecret $inlineConfig (not (regexMatch `(?im)^\s*token-url\s*=\s*"?nil\b` (.Values.cloudConfig | default ""))) }}
{{- fail "credentialsSecret would be ignored on a GCE VM; add the line \"token-url = nil\" to cloudConfig" }}
{{- end }}

{{- if and (eq $proxy.scope "full") (not .Values.apiServer.host) }}
{{- fail "nodeProxy.scope=full needs apiServer.host, since without kube-proxy the API server's cluster IP leads nowhere" }}
{{- end }}
{{- if and (ne $proxy.scope "full") (or $proxy.linux.removeKubeProxyRules $proxy.linux.rejectUnusedVIPPorts) }}
{{- fail "nodeProxy.linux.removeKubeProxyRules and rejectUnusedVIPPorts need nodeProxy.scope=full" }}
{{- end }}
{{- if and $proxy.windows.enabled (not $proxy.windows.networkName) }}
{{- fail "set nodeProxy.windows.networkName to the pods' HNS network; Get-HnsNetwork lists the names" }}
{{- end }}
{{- if not (has (dig "updateStrategy" "rollingUpdate" "maxSurge" 0 $proxy.windows | toString) (list "0" "0%")) }}
{{- fail "nodeProxy.windows.updateStrategy cannot have maxSurge, since a Windows node runs one proxy at a time" }}
{{- end }}

{{- if not $metrics.secure }}
{{- if and $metrics.exposeControllerTo $standalone }}
{{- include "gcelb.refuseProfiling" $controller.extraArgs }}
{{- if $controller.hostNetwork }}
{{- fail "no NetworkPolicy can guard metrics.exposeControllerTo with controller.hostNetwork; set metrics.secure" }}
{{- end }}
{{- end }}
{{- if $metrics.exposeNodeProxy }}
{{- include "gcelb.refuseProfiling" $proxy.linux.extraArgs }}
{{- include "gcelb.refuseProfiling" $proxy.windows.extraArgs }}
{{- end }}
{{- end }}
{{- if and (or $metrics.tlsSecret $metrics.readers) (not (include "gcelb.metrics.authorized" .)) }}
{{- fail "metrics.tlsSecret and metrics.readers need metrics.secure or controller.mode=ccm" }}
{{- end }}
{{- if or ($metrics.podMonitor).enabled ($metrics.service).enabled }}
{{- if and $controller.enabled $standalone (not $metrics.exposeControllerTo) }}
{{- fail "metrics.podMonitor and metrics.service need metrics.exposeControllerTo, set to the scraper's namespace" }}
{{- end }}
{{- if not (include "gcelb.metrics.targets" .) }}
{{- fail "metrics.podMonitor and metrics.service have no port to point at; set metrics.exposeNodeProxy" }}
{{- end }}
{{- end }}
