apiVersion: v2
name: endoserve
description: A model server for endoscopy, with Triton on GPU nodes or embedded on CPUs
type: application
version: 0.5.0
appVersion: "0.5.0"
kubeVersion: ">=1.27.0-0"
