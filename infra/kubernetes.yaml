# A Dask cluster that grows with its work. It needs the Dask Kubernetes operator, the image of
# infra/Dockerfile where the nodes can pull it, and a secret "knc-storage" of AWS_* variables.
# Flows in the same namespace reach it with scheduler=tcp://knc-scheduler:8786.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: knc
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: &image knc-dask:0.1.0
          args: [dask, scheduler]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
    service:
      type: ClusterIP # whoever reaches a scheduler can run code on it
      selector:
        dask.org/cluster-name: knc
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: *image
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GiB]
          envFrom:
            - secretRef: { name: knc-storage }
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext: *container-security
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: knc
spec:
  cluster: knc
  minimum: 1 # a job plans its memory by the workers that it finds at its start
  maximum: 16
