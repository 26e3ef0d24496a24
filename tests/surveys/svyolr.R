# Writes svyolr.csv, the reference values for test_surveys.py.
#
#   python -m tests.surveys.samples > households.csv
#   Rscript tests/surveys/svyolr.R households.csv > tests/surveys/svyolr.csv
suppressMessages(library(survey))

d <- read.csv(commandArgs(trailingOnly = TRUE)[1])
d$y <- ordered(d$y)
of <- function(...) svydesign(..., weights = ~w, nest = TRUE, data = d)
designs <- list(
  clusters = of(~village, strata = ~region),
  fpc = of(~village, strata = ~region, fpc = ~villages),
  rows = of(~1, strata = ~region, fpc = ~people),
  unstratified = of(~1, fpc = rep(0.25, nrow(d))),
  domain = subset(of(~village, strata = ~region, fpc = ~villages), domain == "True")
)

values <- function(name) {
  fit <- svyolr(y ~ age + treated + income, designs[[name]], control = list(reltol = 1e-15))
  data.frame(design = name, term = names(coef(fit)), estimate = coef(fit),
             se = sqrt(diag(vcov(fit))), df = degf(designs[[name]]))
}
write.csv(do.call(rbind, lapply(names(designs), values)), row.names = FALSE)
