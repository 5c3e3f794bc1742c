# The default space for small models. Each setting has a list of choices, or a uniform or log_uniform range.
preset: quick
space:
  blocks: [2, 3, 4]
  layers: [2, 3]
  capsules: [2, 3]
  features: [16, 32, 48]
  routing_iterations: [1, 2, 3]
  squash_constant: [0.25, 0.5, 1.0]
  residual_scale: [0.25, 0.5, 1.0]
  learning_rate: {log_uniform: [1.0e-3, 1.0e-2]}
  loss: [l1, adaptive, sobel_l1]
