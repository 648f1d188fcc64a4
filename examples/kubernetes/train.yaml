# A training job to put a profile into. Change the image and the command, then:
#   autotune export PROFILE --format kubernetes --manifest train.yaml | kubectl apply -f -
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: llama
spec:
  nprocPerNode: "8"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: training:latest
              command: [torchrun, train.py]
              resources:
                limits:
                  nvidia.com/gpu: 8
    Worker:
      replicas: 3
      template: *pod
