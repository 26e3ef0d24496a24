# Fit mgcv's ordered model with a curve for each column. Print its seconds, then the held-out
# rows' probabilities. Rscript gam.R TRAINING.csv HELD_OUT.csv, where the column y has ranks from 1.
arguments <- commandArgs(trailingOnly = TRUE)
training <- read.csv(arguments[1])
suppressMessages(library(mgcv))
formula <- reformulate(sprintf("s(%s)", setdiff(names(training), "y")), "y")
family <- ocat(R = max(training$y))
seconds <- system.time(fit <- gam(formula, family = family, data = training))[["elapsed"]]
cat(seconds, t(predict(fit, read.csv(arguments[2]), type = "response")))
