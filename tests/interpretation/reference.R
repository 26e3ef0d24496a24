# Writes reference.json: standard errors, Brant's test and marginal effects, computed in R.
# Run from this folder: Rscript reference.R. The data are simulated here and kept in reference.csv.
library(ordinal)
library(sandwich)
library(numDeriv)
library(jsonlite)

set.seed(5)
n <- 600
K <- 4
school <- sample(60, n, replace = TRUE)
data <- data.frame(
  hours = round(rnorm(n, 10, 2) + rnorm(60)[school], 2),
  noise = round(rnorm(n), 3),
  area = factor(sample(c("a", "b", "c"), n, replace = TRUE)),
  school = school,
  weight = sample(1:4, n, replace = TRUE)
)
latent <- with(data, 0.4 * (hours - 10) + 0.8 * (area == "b") + rnorm(60)[school] +
                 rlogis(n) * (1 + 0.3 * (area == "c")))
data$y <- findInterval(latent, c(-1.5, 0.2, 1.9)) + 1
write.csv(data, "reference.csv", row.names = FALSE)
X <- model.matrix(~ hours + noise + area, data)[, -1]
p <- ncol(X)

fit <- function(groups, link = "logit", w = rep(1, n)) {
  clm(g ~ hours + noise + area, data = cbind(data, g = ordered(groups), w = w), weights = w,
      link = link, control = clm.control(gradTol = 1e-10))
}
# Everything is put in the package's order: coefficients, then thresholds.
ordered_like <- function(model) c(length(model$alpha) + 1:p, seq_along(model$alpha))
errors <- function(model, covariance) unname(sqrt(diag(covariance))[ordered_like(model)])
by_school <- function(model) vcovCL(model, cluster = data$school, type = "HC0")

all_errors <- function(groups, link) {
  model <- fit(groups, link)
  weighted <- fit(groups, link, data$weight)
  influence <- estfun(weighted) %*% vcov(weighted)
  list(classical = errors(model, vcov(model)), sandwich = errors(model, sandwich(model)),
       cluster = errors(model, by_school(model)),
       sampling = errors(weighted, crossprod(influence)))
}
results <- list(errors = sapply(c("logit", "probit"), simplify = FALSE, function(link) list(
  single = list(all_errors(data$y, link)),
  members = lapply(1:K, function(k) all_errors(sign(data$y - k), link))
)))

single <- fit(data$y)
table <- coef(summary(single))[names(single$beta), ]
bounds <- confint(single, type = "Wald", level = 0.9)[names(single$beta), ]
results$summary <- lapply(list(
  coef = table[, 1], z = table[, 3], p_value = table[, 4], ci_low = bounds[, 1],
  ci_high = bounds[, 2], odds_ratio = exp(table[, 1]), odds_ratio_low = exp(bounds[, 1]),
  odds_ratio_high = exp(bounds[, 2]), coef_std = table[, 1] * apply(X, 2, sd) * sqrt(1 - 1 / n)
), unname)
results$thresholds <- as.list(single$alpha)

# The covariance of several fits to the same rows, from the influence of each row or cluster.
stacked <- function(models, cluster = NULL) {
  influence <- do.call(cbind, lapply(models, function(model) estfun(model) %*% vcov(model)))
  if (is.null(cluster)) return(crossprod(influence))
  crossprod(rowsum(influence, cluster)) * 60 / 59
}

splits <- function(w = rep(1, n)) lapply(1:(K - 1), function(j) {
  glm(data$y > j ~ X, family = binomial, weights = w, control = list(epsilon = 1e-13))
})
# Brant (1990): the covariance of the splits' slopes, from their fitted probabilities.
brant_covariance <- function(models) {
  design <- cbind(1, X)
  gram <- function(j, l) {
    crossprod(design * (fitted(models[[max(j, l)]]) * (1 - fitted(models[[min(j, l)]]))), design)
  }
  do.call(rbind, lapply(1:(K - 1), function(j) do.call(cbind, lapply(1:(K - 1), function(l) {
    solve(gram(j, j)) %*% gram(j, l) %*% solve(gram(l, l))
  }))))
}
wald <- function(models, covariance) sapply(c(list(1:p), 1:p), function(features) {
  contrast <- kronecker(cbind(1, -diag(K - 2)), diag(p + 1)[features + 1, , drop = FALSE])
  difference <- contrast %*% unlist(lapply(models, coef))
  drop(t(difference) %*% solve(contrast %*% covariance %*% t(contrast), difference))
})
results$brant <- list(
  slopes = unname(sapply(splits(), coef)[-1, ]),
  classical = wald(splits(), brant_covariance(splits())),
  cluster = wald(splits(), stacked(splits(), data$school)),
  sampling = wald(splits(data$weight), stacked(splits(data$weight)))
)

group_proba <- function(theta, X) {
  cuts <- seq_len(length(theta) - p)
  below <- cbind(0, plogis(outer(-drop(X %*% theta[-cuts]), theta[cuts], "+")), 1)
  below[, -1] - below[, -ncol(below)]
}
members <- lapply(1:K, function(k) fit(sign(data$y - k)))
owner <- rep(1:K, sapply(members, function(model) length(coef(model))))
# The "simple" rule: each member's probability of its own level, normalised.
fused <- function(theta, X) {
  own <- sapply(1:K, function(k) group_proba(theta[owner == k], X)[, min(k, 2)])
  own / rowSums(own)
}
with_area <- function(state) cbind(X[, 1:2], matrix(state, n, 2, byrow = TRUE))
effects <- function(theta, proba) {
  mean_at <- function(X) colMeans(proba(theta, X))
  moved <- function(j, step) sweep(X, 2, step * (1:p == j), "+")
  c(sapply(1:2, function(j) (mean_at(moved(j, 1e-3)) - mean_at(moved(j, -1e-3))) / 2e-3),
    sapply(1:2, function(j) mean_at(with_area(1:2 == j)) - mean_at(with_area(c(0, 0)))))
}
curve <- function(theta, proba) {
  c(sapply(0:2, function(j) colMeans(proba(theta, with_area(1:2 == j)))))
}
delta <- function(theta, proba, covariance) lapply(list(effects = effects, curve = curve), \(f) {
  gradient <- jacobian(f, theta, proba = proba, method.args = list(d = 1e-3, r = 2))
  list(value = f(theta, proba), se = sqrt(diag(gradient %*% covariance %*% t(gradient))))
})
theta <- unlist(lapply(members, coef))
results$effects <- list(
  single = delta(coef(single), group_proba, vcov(single)),
  sandwich = delta(theta, fused, stacked(members)),
  cluster = delta(theta, fused, stacked(members, data$school))
)
results$versions <- sapply(c("ordinal", "sandwich"), \(name) paste(name, packageVersion(name)))
write_json(results, "reference.json", digits = I(8), auto_unbox = TRUE)
