# The image holds dbt and warm-and-run, and its working directory is the dbt project.
# The Secret holds the variables that profiles.yml reads. Alert on failed Jobs.
# After `wake` and `restore`, `-- dbt build` only names dbt's target.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pre-warm
spec:
  schedule: "55 1 * * *" # the lead must be shorter than the auto-stop; if it is not, add `--for 10m`
  timeZone: Etc/UTC
  startingDeadlineSeconds: 240 # any later, and the build's own wake does the job
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: wake
              image: registry.example.com/analytics:1.0
              command: [warm-and-run, wake, --, dbt, build]
              envFrom: [secretRef: { name: warehouse-login }]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-build
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # warm-and-run has retried what is safe to retry
      podFailurePolicy:
        rules:
          # The build passed, and a restore is owed. The Job fails with the reason PodFailurePolicy,
          # which an alert can tell from a failed build, and is not rerun even if backoffLimit is raised.
          - action: FailJob
            onExitCodes: { containerName: build, operator: In, values: [123] }
      template:
        spec:
          restartPolicy: Never
          # The guardian dies with the container, and a restore may wait 60 s for Databricks to go quiet.
          terminationGracePeriodSeconds: 120
          containers:
            - name: build
              image: registry.example.com/analytics:1.0
              # No `sh -c` around this: a shell would not pass SIGTERM on.
              command: [warm-and-run, --deadline, 4h, --, dbt, build]
              envFrom: [secretRef: { name: warehouse-login }]
---
# Mends what a killed pod or a lost node left raised. It wakes nothing, and leaves live runs alone.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: restore
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 600 # or a pod stuck in Pending would block every later restore
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: restore
              image: registry.example.com/analytics:1.0
              command: [warm-and-run, restore, --, dbt, build]
              envFrom: [secretRef: { name: warehouse-login }]
