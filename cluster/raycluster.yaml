# A head that keeps the search folders, and GPU workers that scale with the demand.
# docs/cluster.md says how to make the image and the Secret `privtune`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: privtune-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: privtune
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    envFrom:
      - secretRef: {name: privtune}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # The head keeps its CPUs for the jobs' main processes.
    template:
      spec:
        restartPolicy: Never
        securityContext: {fsGroup: 1000}
        containers:
          - name: head
            image: privtune:latest
            imagePullPolicy: IfNotPresent
            env:
              - {name: PRIVTUNE_HOME, value: /privtune}
              - {name: PRIVTUNE_CACHE, value: /privtune/cache}
            envFrom:
              - secretRef: {name: privtune}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: home, mountPath: /privtune}
        volumes:
          - name: home
            persistentVolumeClaim: {claimName: privtune-home}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: privtune:latest
              imagePullPolicy: IfNotPresent
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: privtune, key: RAY_AUTH_TOKEN}
              resources:
                requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
