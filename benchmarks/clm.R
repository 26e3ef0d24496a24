# Fit ordinal::clm, and print the fit's seconds, its thresholds and its coefficients.
# Rscript clm.R FILE ROWS, where FILE holds float64 columns, of which the first is the label.
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
table <- as.data.frame(matrix(values, nrow = as.integer(arguments[2])))
table$V1 <- ordered(table$V1)
library(ordinal)
seconds <- system.time(fit <- clm(V1 ~ ., data = table))[["elapsed"]]
cat(format(c(seconds, fit$alpha, fit$beta), digits = 17))
