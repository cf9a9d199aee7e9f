"""A real one-node Kubernetes, with real controllers, in namespaces that have no route out."""
