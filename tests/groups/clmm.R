# Writes clmm.csv. From this folder:
#   python -c "from ratings import ratings; print(ratings().to_csv(index=False))" | Rscript clmm.R
library(ordinal)
d <- read.csv(file("stdin"))
for (name in c("rater", "item", "kind", "y")) d[[name]] <- factor(d[[name]])
fits <- list(
  wine = clmm(rating ~ temp + contact + (1 | judge), data = wine),
  soup = clmm(SURENESS ~ PROD + (1 | RESP) + (1 | RESP:PROD), data = soup),
  crossed = clmm(y ~ x + age + (1 | rater) + (1 | item), data = d),
  three = clmm(y ~ x + (1 | rater) + (1 | item) + (1 | rater:kind), data = d, link = "probit"),
  counts = clmm(y ~ x + offset(age) + (1 | rater) + (1 | item), data = d, weights = count, link = "cloglog")
)
rows <- lapply(names(fits), function(case) {
  fit <- fits[[case]]
  fixed <- coef(summary(fit))
  sds <- sapply(VarCorr(fit), attr, "stddev")
  part <- function(kind, value, se = NA) data.frame(case, kind, value = unname(value), se = unname(se))
  cuts <- seq_along(fit$alpha)
  judges <- if (case == "wine") part("group", ranef(fit)$judge[, 1], sqrt(condVar(fit)$judge[, 1]))
  rbind(
    part("threshold", fixed[cuts, 1], fixed[cuts, 2]), part("coef", fixed[-cuts, 1], fixed[-cuts, 2]),
    part("sd", sort(sds)), part("loglik", as.numeric(logLik(fit))), judges
  )
})
write.csv(do.call(rbind, rows), "clmm.csv", row.names = FALSE)
