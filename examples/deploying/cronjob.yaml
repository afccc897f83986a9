apiVersion: batch/v1
kind: CronJob
metadata:
  name: loadbook-music
spec:
  schedule: "*/5 * * * *"
  # Forbid would make every batch wait for the longest. Loadbook leaves a live batch alone.
  concurrencyPolicy: Allow
  startingDeadlineSeconds: 240
  jobTemplate:
    spec:
      backoffLimit: 0  # the next call resumes the run
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120  # on SIGTERM, a load that is committing finishes
          securityContext: {runAsNonRoot: true, fsGroup: 10001}
          containers:
            - name: loadbook
              image: registry.example.com/music:1.0
              args: [run, --due, --env, prod]
              envFrom:
                - secretRef: {name: loadbook-music}
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {memory: 4Gi}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
              volumeMounts:
                - {name: scratch, mountPath: /project/.loadbook}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: scratch, emptyDir: {}}
            - {name: tmp, emptyDir: {}}
