# The main job, on the cluster of cluster.yaml. A pod that is restarted continues where it stopped.
apiVersion: batch/v1
kind: Job
metadata:
  name: elor-job
spec:
  backoffLimit: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: job
          image: elor-dask:0.3.0
          args: [job.sh, "s3://my-bucket/data.zarr", "s3://my-bucket/run"]
          env:
            - {name: DASK_SCHEDULER_ADDRESS, value: "tcp://elor-scheduler:8786"}
            - {name: DASK_ELOR__WAIT, value: 10m}
          envFrom:
            - secretRef: {name: elor-s3}
          resources:
            requests: {cpu: "1", memory: 2Gi}
