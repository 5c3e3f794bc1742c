# The paper's six networks at about equal size, each at its own rate. It goes after params/findings.yaml.
preset: quick
model: srcaps,edsr,rdn,rcan,wdsr,srcnn
steps: 2400
tune: null
across: null
compile: false
precision: float32
