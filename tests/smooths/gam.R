# mgcv's curves for the GSS vocabulary scores. Run in this folder: Rscript gam.R
library(mgcv)
rows <- na.omit(carData::GSSvocab[c("vocab", "age", "educ", "gender")])
rows$y <- as.integer(cut(rows$vocab, c(-Inf, 3, 5, 6, 8, Inf)))
# As ours has, educ gets a knot at each of its values. The default 10 miss its steps.
fit <- gam(y ~ gender + s(age) + s(educ, k = 21), family = ocat(R = 5), data = rows)
at <- data.frame(age = seq(20, 80, length.out = 13), educ = 6:18, gender = "male")
terms <- predict(fit, at, type = "terms", se.fit = TRUE)
found <- lapply(c("age", "educ"), function(name) {
  term <- sprintf("s(%s)", name)
  data.frame(variable = name, at = at[[name]], effect = terms$fit[, term], se = terms$se.fit[, term])
})
male <- data.frame(variable = "gender", at = 1, effect = terms$fit[1, 1], se = terms$se.fit[1, 1])
write.csv(do.call(rbind, c(found, list(male))), "gam.csv", row.names = FALSE)
