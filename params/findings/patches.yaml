# Do larger patches help a deep network more than a shallow one? It goes after params/findings.yaml.
preset: quick
model: edsr
patch_size: 96,192
across: blocks=4,32
steps: 2400
tune: null
train_data: data/BSDS200  # Many of T91's pictures are smaller than the large patch.
metrics: psnr
compile: auto
