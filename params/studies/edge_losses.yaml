# Do losses that look at edges help?
preset: quick
loss: sobel_l1,l1+0.1*sobel,l1+0.01*sobel,diagonal_l1,corner_l1,unsharp_l1
