# The default space for tiny models.
preset: smoke
space:
  features: [8, 12]
  routing_iterations: [1, 3]
  learning_rate: {log_uniform: [1.0e-4, 1.0e-2]}
  loss: [l1, l2]
