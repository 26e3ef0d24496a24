# Writes clm.json: ordinal::clm fits of the base model and of each ELOR member, for every link.
# Run from this folder: Rscript clm.R. The data are simulated here and kept in clm.csv.
library(ordinal)
library(jsonlite)

set.seed(20)
n <- 400
data <- data.frame(
  age = round(rnorm(n, 50, 12), 1),
  income = round(rlnorm(n, 10, 0.5)),
  member = rbinom(n, 1, 0.3),
  noise = round(rnorm(n), 3)
)
latent <- with(data, 0.05 * age - 4e-5 * income + 0.9 * member + rlogis(n) * (1 + 0.4 * member))
data$y <- findInterval(latent, c(0.3, 1.4, 2.4, 3.6)) + 1
data$weight <- sample(1:4, n, replace = TRUE)
write.csv(data, "clm.csv", row.names = FALSE)

fit <- function(groups, link, weights = rep(1, n)) {
  # clm converges badly on income in its own units, so it gets thousands.
  frame <- transform(data, y = ordered(groups), w = weights, income = income / 1000)
  model <- clm(y ~ age + income + member + noise, data = frame, weights = w, link = link,
               control = clm.control(gradTol = 1e-10, maxIter = 500))
  se <- sqrt(diag(vcov(model)))
  units <- c(1, 1000, 1, 1)
  list(coef = unname(model$beta) / units, coef_se = unname(se[names(model$beta)]) / units,
       thresholds = I(unname(model$alpha)), thresholds_se = I(unname(se[names(model$alpha)])))
}

all_fits <- function(link, ...) list(
  single = fit(data$y, link, ...),
  members = lapply(1:5, function(k) fit(sign(data$y - k), link, ...))
)

links <- c("logit", "probit", "cloglog", "loglog", "cauchit")
results <- sapply(links, all_fits, simplify = FALSE)
results$weighted <- all_fits("logit", weights = data$weight)
results$version <- paste("ordinal", packageVersion("ordinal"))
write_json(results, "clm.json", digits = I(10), auto_unbox = TRUE)
