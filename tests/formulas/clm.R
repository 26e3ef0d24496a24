# Writes clm.csv. From this folder:
#   python -c "from survey import survey; print(survey().to_csv(index=False))" | Rscript clm.R
library(ordinal)
library(splines)
d <- read.csv(file("stdin"), check.names = FALSE, stringsAsFactors = TRUE)
t <- as.POSIXlt(as.character(d$t), tz = "UTC")
d$t <- NULL
d$y <- ordered(d$y)
C <- factor
hour <- function(t) factor(t$hour)
weekday <- function(t) factor((t$wday + 6) %% 7)
month <- function(t) factor(t$mon)
fit <- function(formula, weighted = FALSE, link = "logit") {
  w <- if (weighted) d$k else rep(1, nrow(d))
  m <- clm(as.formula(paste("y ~", formula)), data = d, weights = w, link = link)
  coef <- c(m$beta, m$alpha)
  se <- sqrt(diag(vcov(m)))[names(coef)]
  data.frame(formula, weighted, link, name = names(coef), coef = signif(coef, 7), se = signif(se, 7))
}
formulas <- c(
  "a * g + h", "g:b", "g / b", "g / h", "a + a:g", ". - k", "(a + g + h)^2", "a * g * h - a:g:h",
  "`odd name` * C(k)", "I(-a^2 + 2 * b^2 / 3) + log(b) + I(2^-a^2)", "poly(a, 3) * h",
  "ns(a, 4) + ns(b, 2):h", "g + offset(b / 2)", "hour(t) + weekday(t) + month(t)"
)
all <- c(
  lapply(formulas, fit),
  lapply(c("probit", "cloglog", "loglog", "cauchit"), function(link) fit("a * h + offset(b / 4)", link = link)),
  list(fit("a * g + ns(b, 3) + poly(`odd name`, 2)", weighted = TRUE))
)
write.csv(do.call(rbind, all), "clm.csv", row.names = FALSE)
