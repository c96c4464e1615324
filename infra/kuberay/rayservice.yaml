# The champion behind the Service raycap-serve-svc, on port 8000. The Secret needs RAYCAP_API_KEY.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: raycap
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
      request_timeout_s: 60
    applications:
      - name: raycap
        import_path: raycap.serve.deployment:application
        route_prefix: /
        args:
          model: models:/raycap@champion
          index: raycap
  rayClusterConfig:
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
                  value: '[{"nodes": 4, "cpus": 8}, {"nodes": 2, "cpus": 8, "gpus": 1}]'
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: 2, memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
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
