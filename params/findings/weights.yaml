# The Sobel term by its weight, and an FFT term, at one rate. It goes after params/findings.yaml.
preset: quick
loss: l1+0.03*sobel,l1+0.1*sobel,l1+0.3*sobel,sobel_l1,l1+3*fft
learning_rate: 5e-3
tune: null
across: steps=600,2400
