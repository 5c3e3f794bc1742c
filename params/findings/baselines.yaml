# The paper's six networks at about equal size. It goes after params/findings.yaml.
preset: quick
model: srcaps,edsr,rdn,rcan,wdsr,srcnn
