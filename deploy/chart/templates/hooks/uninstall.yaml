{{- /*
Once Helm has deleted the agents, a DaemonSet of cleaners takes nodegate off each node. Helm does not wait for a
DaemonSet, so a Job waits in its place, and reports. agent/nodegate/chart_hooks has the programs of both.
*/}}
{{- $name := printf "%s-uninstall" (include "nodegate.name" .) }}
{{- $hook := dict "root" . "event" "post-delete" }}
{{- $folders := include "nodegate.folders" . | fromJson }}
{{- $cleanerLabels := dict "app.kubernetes.io/name" "nodegate-hook" "app.kubernetes.io/component" "cleaner" }}
{{- $reportLabels := dict "app.kubernetes.io/component" "report" }}
{{- /* After an upgrade to an image that cannot be pulled, only the image from before can clean. */}}
{{- $images := prepend (include "nodegate.presentAgents" . | fromJson).images (include "nodegate.image" .) | uniq }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{ include "nodegate.hookMetadata" (merge (dict "task" "uninstall" "weight" 1) $hook) }}
spec:
  selector:
    matchLabels: {{ toJson $cleanerLabels }}
  template:
    metadata:
      labels: {{ merge dict $cleanerLabels (include "nodegate.hookLabels" . | fromJson) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "nodegate.commonPodSpec" . | nindent 6 }}
      {{- include "nodegate.placement" . | nindent 6 }}
      # A node may have been tainted since its agent started.
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers:
        {{- range $index, $image := $images }}
        - name: cleaner-{{ $index }}
          image: {{ quote $image }}
          imagePullPolicy: {{ include "nodegate.hookPullPolicy" $ }}
          # A release also runs this in the image from before its upgrade, so these arguments must keep working.
          args:
            - chart-hook
            - clean-node
            - --namespace={{ $.Release.Namespace }}
            - {{ printf "--image=%s" $image | quote }}
            - --done-file=/progress/done
            {{- if $index }}
            # The release's own image goes first, since an older one may not know all that there is to remove.
            - --delay=3
            {{- end }}
          env: {{- include "nodegate.agentEnv" $ | nindent 12 }}
          readinessProbe:
            exec: {command: [cat, /progress/done]}
            periodSeconds: 1
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "nodegate.securityContext" $ | nindent 12 }}
          volumeMounts:
            {{- include "nodegate.volumeMounts" $ | nindent 12 }}
            - {name: progress, mountPath: /progress}
        {{- end }}
      volumes:
        {{- include "nodegate.volumes" . | nindent 8 }}
        - {name: progress, emptyDir: {medium: Memory}}
---
apiVersion: batch/v1
kind: Job
metadata: {{ include "nodegate.hookMetadata" (merge (dict "task" "uninstall-report" "weight" 2) $hook) }}
spec:
  # This ends the wait where no node at all can run a cleaner.
  activeDeadlineSeconds: {{ add .Values.uninstall.waitSeconds 45 }}
  backoffLimit: 2
  template:
    metadata:
      labels: {{ merge $reportLabels (include "nodegate.hookLabels" . | fromJson) | toJson }}
    spec:
      # No scheduler has this name. The real one could choose a node that has just died, or that lacks the image.
      # So the first cleaner to run binds this pod to its own node.
      schedulerName: nodegate-cleaners
      serviceAccountName: {{ $name }}
      {{- include "nodegate.commonPodSpec" . | nindent 6 }}
      restartPolicy: Never
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers:
        - name: report
          args:
            - chart-hook
            - report-uninstall
            - --namespace={{ .Release.Namespace }}
            - --wait={{ int .Values.uninstall.waitSeconds }}
            - {{ printf "--unchain=%s/nodegate-unchain" $folders.lib | quote }}
          {{- include "nodegate.hookClient" . | nindent 10 }}
