apiVersion: v2
name: neso
description: A model inference server that takes Triton's repositories and clients
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
