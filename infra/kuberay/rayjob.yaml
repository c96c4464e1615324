# One raycap command on a cluster of its own, which grows from its head and is then removed.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raycap-run
spec:
  entrypoint: raycap run s3://my-bucket/data
  backoffLimit: 2 # each try resumes the last
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          restartPolicy: Never
          securityContext: &pod
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: raycap:cpu
              securityContext: &container
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              envFrom: &settings
                - configMapRef: {name: raycap}
                - secretRef: {name: raycap}
              env: &groups
                # The groups below at their largest. With a GPU group, the CNN runs on GPUs.
                - name: RAYCAP_NODE_GROUPS
                  value: '[{"nodes": 16, "cpus": 8}, {"nodes": 2, "cpus": 8, "gpus": 1}]'
              resources:
                limits: {cpu: 4, memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        template:
          spec:
            restartPolicy: Never
            securityContext: *pod
            containers:
              - name: ray
                image: raycap:cpu
                securityContext: *container
                envFrom: *settings
                env: *groups
                resources:
                  limits: {cpu: 8, memory: 24Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        template:
          spec:
            restartPolicy: Never
            securityContext: *pod
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: raycap:cuda
                securityContext: *container
                envFrom: *settings
                env: *groups
                resources:
                  limits: {cpu: 8, memory: 24Gi, nvidia.com/gpu: 1}
