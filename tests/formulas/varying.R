# Writes varying.csv. From this folder:
#   python -c "from survey import survey; print(survey().to_csv(index=False))" | Rscript varying.R
library(ordinal)
d <- read.csv(file("stdin"), stringsAsFactors = TRUE)
d$y <- ordered(d$y)
fit <- function(formula, nominal = "", scale = "", weighted = FALSE, link = "logit") {
  d$w <- if (weighted) d$k else 1
  call <- list(as.formula(paste("y ~", formula)), data = d, weights = d$w, link = link)
  if (nzchar(nominal)) call$nominal <- as.formula(paste("~", nominal))
  if (nzchar(scale)) call$scale <- as.formula(paste("~", scale))
  m <- do.call(clm, call)
  stopifnot(m$convergence$code == 0)
  if (link == "cauchit") { # clm closes the open ends at 1e5, which this link's tails go beyond
    ends <- predict(m, type = "linear.predictor")
    upper <- ifelse(d$y == max(d$y), 1, pcauchy(ends$eta1))
    m$logLik <- sum(d$w * log(upper - ifelse(d$y == min(d$y), 0, pcauchy(ends$eta2))))
  }
  # Our order: the score, each nominal term cut by cut, the scale, and the thresholds.
  alpha <- matrix(names(m$alpha), nlevels(d$y) - 1)
  term <- if (nzchar(nominal)) attr(model.matrix(call$nominal, d), "assign") else 0
  shifts <- unlist(lapply(seq_len(max(term)), function(k) t(alpha[, term == k])))
  places <- c(
    length(m$alpha) + seq_along(m$beta), match(shifts, names(m$alpha)),
    length(m$alpha) + length(m$beta) + seq_along(m$zeta), seq_len(nrow(alpha))
  )
  data.frame(
    formula, nominal, scale, weighted, link, loglik = round(m$logLik, 5),
    name = names(coef(m))[places], coef = signif(coef(m)[places], 7),
    se = signif(sqrt(diag(vcov(m)))[places], 7)
  )
}
links <- c("logit", "probit", "cloglog", "loglog", "cauchit")
all <- c(
  lapply(links, function(link) fit("a + b", "g", "h + b", link = link)),
  list(
    fit("a", "g * h + b"), fit("1", "h + g"), fit("a * g", scale = "g + log(b)"),
    fit("a + offset(b / 2)", "h", "b"), fit("a + h", "b", "g", weighted = TRUE)
  )
)
write.csv(do.call(rbind, all), "varying.csv", row.names = FALSE)
