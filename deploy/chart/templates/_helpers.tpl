{{/*
"helm upgrade --reuse-values" leaves out every value that the installed chart lacked. So templates reach a section
that is newer than the first release through parentheses or dig, which repeats a default that is not empty.
*/}}

{{/* Names are fixed, since a cluster has room for only one release. */}}
{{- define "gcelb.controller" -}}
{{ ternary "gcelb-ccm" "gcelb-controller" (eq .Values.controller.mode "ccm") }}
{{- end }}

{{- define "gcelb.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{/* Takes a component. Selectors cannot change, so neither can these. */}}
{{- define "gcelb.labels" -}}
app.kubernetes.io/name: gcelb
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/*
An object's metadata. Takes root, name and component, and optionally labels, annotations and namespace, which is
empty for a kind that has none.
*/}}
{{- define "gcelb.metadata" -}}
{{- $values := .root.Values }}
{{- $labels := merge (include "gcelb.labels" .component | fromYaml) (.labels | default dict)
      ($values.commonLabels | default dict) (include "gcelb.releaseLabels" .root | fromYaml) -}}
metadata:
  name: {{ quote .name }}
  {{- with dig "namespace" (include "gcelb.namespace" .root) . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- toYaml $labels | nindent 4 }}
  {{- with merge dict (.annotations | default dict) ($values.commonAnnotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Pods do not get these, or every new version of the chart would restart them. */}}
{{- define "gcelb.releaseLabels" -}}
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/managed-by: {{ quote .Release.Service }}
app.kubernetes.io/version: {{ include "gcelb.labelValue" (.Values.image.tag | default .Chart.AppVersion) }}
helm.sh/chart: {{ include "gcelb.labelValue" (print "gcelb-" .Chart.Version) }}
{{- end }}

{{- define "gcelb.labelValue" -}}
{{ replace "+" "_" . | trunc 63 | trimAll "-_." | quote }}
{{- end }}

{{/* A pod's metadata. Takes root, its workload's values, the selector's labels, and optionally annotations. */}}
{{- define "gcelb.podMetadata" -}}
{{- $labels := merge (fromYaml .selector) (.values.podLabels | default dict) (.root.Values.commonLabels | default dict) -}}
metadata:
  labels: {{- toYaml $labels | nindent 4 }}
  {{- with merge (.annotations | default dict) (.values.podAnnotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes the root and a program. */}}
{{- define "gcelb.image" -}}
{{- $root := first . }}
{{- $program := last . }}
{{- $image := $root.Values.image }}
{{- $registry := required "set image.registry to the REGISTRY that `make images` pushed to" $image.registry }}
{{- if contains "://" $registry }}
{{- fail "image.registry is not a URL; leave out its scheme, as in registry.example.com/team" }}
{{- end }}
{{- $digestKey := get (dict "gcelb-controller" "controller" "gcelb-ccm" "ccm" "gcelb-nodeproxy" "nodeProxy") $program }}
{{- $digest := dig "digests" $digestKey "" $image }}
{{- $tag := $image.tag | default (ternary "" $root.Chart.AppVersion (eq $root.Chart.AppVersion "devel")) }}
{{- if not (or $tag $digest) }}
{{- fail (printf "set image.tag to the VERSION that `make images` used, or set image.digests.%s" $digestKey) }}
{{- end }}
{{- $reference := printf "%s/%s" (trimSuffix "/" $registry) $program }}
{{- with $tag }}{{ $reference = print $reference ":" . }}{{ end }}
{{- with $digest }}{{ $reference = print $reference "@" . }}{{ end -}}
image: {{ quote $reference }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "gcelb.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
{{- end }}
{{- end }}

{{- define "gcelb.apiServerEnv" -}}
{{- if .Values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }}}
{{- end }}
{{- end }}

{{/* Takes a dict of flags, and gives an argument for each that is not empty, false or 0. */}}
{{- define "gcelb.flags" -}}
{{- range $name, $value := . }}
{{- if $value }}
{{- /* Helm reads numbers as floats, and would print 1000000 as 1e+06. */}}
            - {{ printf "--%s=%v" $name (ternary (int64 $value) $value (kindIs "float64" $value)) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gcelb.loggingFlags" -}}
{{- $logging := .Values.logging | default dict }}
{{- include "gcelb.flags" (dict "v" $logging.verbosity "logging-format" (ternary "json" "" (eq (get $logging "format") "json"))) }}
{{- end }}

{{/* Takes a list of arguments. */}}
{{- define "gcelb.refuseProfiling" -}}
{{- range . }}
{{- if and (hasPrefix "--profiling" .) (ne . "--profiling=false") }}
{{- fail "--profiling would be open to the network beside the exposed metrics; turn one of them off, or set metrics.secure" }}
{{- end }}
{{- end }}
{{- end }}
