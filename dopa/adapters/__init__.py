"""Other libraries' JAX environments, each as a `dopa.JaxEnv`."""
