# WDSR's blocks in place of EDSR's, as its authors compared them. It goes after params/findings.yaml.
preset: quick
model: edsr,wdsr
scale: 2
features: 64  # A block of either then has 74,000 parameters.
across: blocks=1,3,5,8
steps: 2400
patch_size: 48
tune: null
metrics: psnr
compile: auto
