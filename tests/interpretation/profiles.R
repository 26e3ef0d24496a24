# Writes profiles.json: clm's intervals of probabilities, and the members' stacked covariance with
# the test that they share a slope. Run from this folder: Rscript profiles.R
library(ordinal)

data <- read.csv("reference.csv", stringsAsFactors = TRUE)
new <- data.frame(hours = c(10, 3, 25), noise = c(0, 1.5, -2), area = factor(c("a", "b", "c")))
fit <- function(groups, link = "logit") {
  clm(g ~ hours + noise + area, data = cbind(data, g = ordered(groups)), link = link)
}
flat <- function(x) c(t(x))
models <- sapply(c("logit", "probit", "cloglog"), fit, groups = data$y, simplify = FALSE)
models$varying <- clm(g ~ hours, nominal = ~area, scale = ~noise,
                      data = cbind(data, g = ordered(data$y)))
profiles <- lapply(models, function(model) {
  own <- predict(model, new, se.fit = TRUE, interval = TRUE, level = 0.9)
  below <- predict(model, new, type = "cum.prob", se.fit = TRUE)
  p <- 1 - flat(below$cprob2)
  se <- flat(below$se.cprob2)
  # clm's intervals of these are symmetric, and can pass 1. Take them as it takes a level's.
  margin <- qnorm(0.95) * se / (p * (1 - p))
  list(probability = flat(own$fit), se = flat(own$se.fit), ci_low = flat(own$lwr),
       ci_high = flat(own$upr), at_least = p, at_least_se = se,
       at_least_low = plogis(qlogis(p) - margin), at_least_high = plogis(qlogis(p) + margin))
})

# Each row's gradient of its log-likelihood, by central differences.
estfun <- function(model) sapply(seq_along(coef(model)), function(j) {
  at <- function(step) {
    par <- coef(model) + step * (seq_along(coef(model)) == j)
    cuts <- c(-Inf, par[names(model$alpha)], Inf)
    score <- c(model.matrix(model)$X[, -1] %*% par[names(model$beta)])
    log(plogis(cuts[as.integer(model$y) + 1] - score) - plogis(cuts[as.integer(model$y)] - score))
  }
  (at(1e-6) - at(-1e-6)) / 2e-6
})
members <- lapply(1:4, function(k) fit(sign(data$y - k)))
influence <- do.call(cbind, lapply(members, function(model) {
  (estfun(model) %*% vcov(model))[, c(length(model$alpha) + 1:4, seq_along(model$alpha))]
}))
stacked <- list(sandwich = crossprod(influence),
                cluster = crossprod(rowsum(influence, data$school)) * 60 / 59)
# The two principal differences among the four slopes of hours.
slopes <- sapply(members, function(model) model$beta["hours"])
at <- c(1, 6, 12, 18)
centre <- diag(4) - 1 / 4
equal <- lapply(stacked, function(covariance) {
  principal <- eigen(centre %*% covariance[at, at] %*% centre, symmetric = TRUE)
  sum((slopes %*% principal$vectors[, 1:2])^2 / principal$values[1:2])
})
json <- function(x) {
  if (!is.list(x)) return(paste0("[", paste(ifelse(is.na(x), "null", signif(x, 7)), collapse = ","), "]"))
  paste0("{", paste0('"', names(x), '":', sapply(x, json), collapse = ","), "}")
}
writeLines(json(list(profiles = profiles, stacked = stacked, equal = equal)), "profiles.json")
