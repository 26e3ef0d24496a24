# Writes anova.csv and vcov.csv. From this folder: Rscript anova.R
library(ordinal)
library(splines)
data(WVS, package = "carData")
wvs <- function(terms, ...) clm(as.formula(paste("poverty ~", terms)), data = WVS, ...)
cases <- list(
  wvs = list(
    wvs("religion + degree + age"),
    wvs("religion + degree + country + age + gender"),
    wvs("religion + degree + country * gender + ns(age, 4)")
  ),
  lone = list(wvs("1"), wvs("religion + degree + age")),
  offset = list(wvs("offset(age / 50)"), wvs("religion + offset(age / 50)")),
  counts = list(
    clm(Sat ~ Infl, data = MASS::housing, weights = Freq, link = "probit"),
    clm(Sat ~ Infl + Type + Cont, data = MASS::housing, weights = Freq, link = "probit")
  ),
  wine = list(
    clm(rating ~ temp, data = wine),
    clmm(rating ~ temp + (1 | judge), data = wine),
    clmm(rating ~ temp + contact + (1 | judge), data = wine)
  )
)
rows <- lapply(names(cases), function(case) {
  fits <- cases[[case]]
  a <- fits[[1]]; b <- fits[[2]]; c <- fits[[length(fits)]]
  table <- if (length(fits) == 3) anova(a, b, c) else anova(a, b)
  data.frame(
    case, n_params = table$no.par, loglik = table$logLik, aic = table$AIC,
    bic = sapply(fits, BIC), statistic = table$LR.stat, df = table$df, p_value = table[[6]]
  )
})
write.csv(do.call(rbind, rows), "anova.csv", row.names = FALSE)
fit <- cases$wvs[[2]]
order <- c(names(fit$beta), names(fit$alpha))
write.csv(signif(vcov(fit)[order, order], 8), "vcov.csv")
# The Wald tests that test_against_r.py quotes.
print(anova(fit, type = 3), digits = 8)
