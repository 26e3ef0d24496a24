# The values in tests/design/test_offset.py. Run from this folder.
library(ordinal)
data <- read.csv("clm.csv")
model <- clm(factor(y) ~ age + income + member + offset(noise), data = data)
print(coef(summary(model))[, 1:2], digits = 10)
