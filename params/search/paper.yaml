# The paper searched for at most 100 epochs of DIV2K. The values here are ours, around its final model.
preset: paper
steps: 5000
validations: 10
trials: 64
space:
  blocks: [3, 5, 7, 9]
  layers: [2, 3, 4]
  capsules: [2, 4, 6]
  features: [64, 96, 128]
  routing_iterations: [1, 2, 3]
  squash_constant: [0.25, 0.5, 1.0]
  residual_scale: [0.1, 0.25, 0.5, 1.0]
  learning_rate: {log_uniform: [3.0e-5, 1.0e-3]}
  loss: [l1, adaptive]
