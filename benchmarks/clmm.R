# Fit clmm to lecturers' ratings. Print its seconds, the two standard deviations and the
# log-likelihood. Rscript clmm.R ROWS.csv
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1])
suppressMessages(library(ordinal))
rows[c("y", "s", "d")] <- lapply(rows[c("y", "s", "d")], factor)
seconds <- system.time(fit <- clmm(y ~ service + (1 | s) + (1 | d), data = rows))[["elapsed"]]
cat(seconds, unlist(fit$ST[c("s", "d")]), format(logLik(fit), digits = 12))
