# Fill in: an image with this project and ray[default], a bucket, a secret with its AWS variables,
# and a volume claim for the results. Then: kubectl apply -f kuberay.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: beaker-sweep
spec:
  entrypoint: >-
    orchestrate sweep search_spaces/best.yaml --address auto
    --storage s3://BUCKET/beaker --out /results/runs
  backoffLimit: 3  # a new attempt resumes the sweep
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # as in the image
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}  # which also says when no kind of node would do
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          restartPolicy: Never  # the autoscaler takes each pod for one Ray node
          containers:
            - name: head
              image: IMAGE
              envFrom: [{secretRef: {name: SECRET}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
              volumeMounts: [{name: results, mountPath: /results}]
          volumes: [{name: results, persistentVolumeClaim: {claimName: CLAIM}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: IMAGE
                envFrom: [{secretRef: {name: SECRET}}]
                resources: {limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}}
