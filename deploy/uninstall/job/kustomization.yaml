# For an overlay that is applied in place of the install, as by a GitOps tool.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches: [{path: patch.yaml}]
