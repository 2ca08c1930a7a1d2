# Three permanent nodes, from the image that the Dockerfile builds. This file has not been run.
#
# The first pod founds the mesh, and the others wait for its ticket:
#   kubectl apply -f kubernetes.yaml
#   kubectl exec meshd-0 -- meshctl invite | kubectl create secret generic meshd --from-file=ticket=/dev/stdin
# To join a mesh that exists, create the secret from its ticket first.
apiVersion: v1
kind: Service
metadata:
  name: meshd
spec:
  clusterIP: None
  # A node is ready only once it has reached the others.
  publishNotReadyAddresses: true
  selector: { app: meshd }
  ports:
    - { name: mesh, port: 7400 }
    - { name: api, port: 7401 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: meshd
spec:
  serviceName: meshd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: meshd }
  template:
    metadata:
      labels: { app: meshd }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 7400, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: meshd
          image: meshd
          imagePullPolicy: IfNotPresent
          command: [tini, --, sh, -c]
          args:
            - |
              until [ "$POD" = meshd-0 ] || [ -s /etc/meshd/ticket ]; do sleep 2; done
              export MESH_JOIN="$(cat /etc/meshd/ticket 2>/dev/null)"
              exec meshd --advertise "$POD.meshd.$NAMESPACE.svc:7400" --api 0.0.0.0:7401 --slots 4 --log-format json
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi }
          readinessProbe:
            httpGet: { path: /healthz, port: 7401 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/meshd }
            # Commands cannot read this folder.
            - { name: ticket, mountPath: /etc/meshd, readOnly: true }
      volumes:
        - name: ticket
          secret: { secretName: meshd, optional: true }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
