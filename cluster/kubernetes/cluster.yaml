# A cluster for the Dask operator. Set the image, and put the S3 keys in the secret elor-s3.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: elor
spec:
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: elor-dask:0.3.0
          # The operator sets the name and the scheduler's address.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GB]
          envFrom:
            - secretRef: {name: elor-s3}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: elor-dask:0.3.0
          args: [dask, scheduler]
          envFrom:
            - secretRef: {name: elor-s3}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            periodSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: elor
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
