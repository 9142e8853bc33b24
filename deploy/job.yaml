# One job, whose terms, journal and results are on the claim `crawler-data`. See docs/deployment.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: crawler
spec:
  # After any other failure, such as a long outage (3) or a kill, the next pod resumes from the journal.
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - { type: DisruptionTarget, status: "True" }
      # 1: finished, and some terms failed. 2: invalid options or input. A restart fixes neither.
      - action: FailJob
        onExitCodes: { containerName: crawler, operator: In, values: [1, 2] }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Otherwise a Service named `crawler` would set CRAWLER_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: crawler
          image: crawler:latest
          imagePullPolicy: IfNotPresent
          env:
            - { name: CRAWLER_INPUT, value: terms.txt }
            - { name: CRAWLER_OUTPUT, value: counts.txt }
            - { name: CRAWLER_URL, value: "http://search/find?q={term}" }
            - { name: CRAWLER_CONSOLE, value: "0.0.0.0:8080" }
            - { name: CRAWLER_REPORT, value: report.html }
            - { name: CRAWLER_LOG_FORMAT, value: json }
          ports:
            - { name: console, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: console }
            initialDelaySeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: crawler-data }
        - name: tmp
          emptyDir: {}
