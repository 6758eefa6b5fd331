# A KubeRay cluster with CPU and GPU groups. Push the two images to your registry and name them below. Then:
#   kubectl create secret generic shoal --from-literal=ray=$(openssl rand -hex 32) --from-literal=shoal=$(openssl rand -hex 32)
#   kubectl apply -f cluster/deploy/kuberay.yaml
#   kubectl port-forward service/shoal-head-svc 8265
#   RAY_AUTH_TOKEN=... shoal submit study.yaml --address http://127.0.0.1:8265 --out /stores/study.zarr
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shoal-stores
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: shoal
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    env: &environment
      - {name: RAY_AUTH_MODE, value: token}
      - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: shoal, key: ray}}}
      - {name: SHOAL_TOKEN, valueFrom: {secretKeyRef: {name: shoal, key: shoal}}}
      - {name: SHOAL_METRICS_HOST, value: 0.0.0.0}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        # The group of the image's user, so that it can write to the volume.
        securityContext: &security {fsGroup: 57439}
        containers:
          - name: head
            image: shoal:cpu
            env: *environment
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: metrics, containerPort: 8080}
              - {name: shoal-metrics, containerPort: 9464}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts: &mounts
              - {name: stores, mountPath: /stores}
        volumes: &volumes
          - {name: stores, persistentVolumeClaim: {claimName: shoal-stores}}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 32
      rayStartParams: {}
      template:
        spec:
          securityContext: *security
          containers:
            - name: worker
              image: shoal:cpu
              env: *environment
              resources:
                limits: {cpu: "16", memory: 32Gi}
              volumeMounts: *mounts
          volumes: *volumes
    - groupName: gpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *security
          containers:
            - name: worker
              image: shoal:cuda
              env: *environment
              resources:
                limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "1"}
              volumeMounts: *mounts
          volumes: *volumes
