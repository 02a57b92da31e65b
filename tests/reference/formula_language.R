# Writes formula_language.json. Run it from the repository's root.
library(splines)
library(MASS)
d <- read.csv("tests/data/faults/spellings.csv", stringsAsFactors = TRUE)

# Every ordered pair of operators, and each unary one before, and after, each of them.
binary <- c("^", ":", "%%", "%/%", "%in%", "*", "/", "+", "-", "<", ">=", "==", "!=", "&", "|")
unary <- c("-", "+", "!")
texts <- c(outer(binary, binary, function(p, q) paste("a", p, "b", q, "c")),
           outer(unary, binary, function(u, p) paste0(u, "a ", p, " b")),
           outer(unary, binary, function(u, p) paste0("a ", p, " ", u, "b * c")))
grouped <- function(e) {
  if (!is.call(e)) return(as.character(e))
  parts <- sapply(as.list(e)[-1], grouped)
  paste0("(", paste(c(as.character(e[[1]]), parts), collapse = " "), ")")
}
precedence <- lapply(setNames(nm = texts), function(text) tryCatch(grouped(str2lang(text)), error = function(e) NA))

expressions <- c("10 * 38 %/% 10", "-7 %% 3", "-7 %/% 2", "2^-1", "-2^2", "2^3^2", "1 %/% 0.1", "1 + 2 %in% c(1:2, 9)",
  "round(0.15, 1)", "round(0.25, 1)", "round(0.35, 1)", "round(0.45, 1)", "round(2.675, 2)", "round(-0.15, 1)",
  "round(2.5)", "round(1250, -2)", "round(1234.5, -2)", "round(1e300, 20)", "signif(123456, 2)", "signif(0.00123456, 3)",
  "floor(log(1000, 10))", "floor(log(2^29, base = 2))", "floor(log(243, 3))", "sum(round((1:2000) / 200, 2) * (1:2000))",
  "sum(round((1:2000) / 20, 1) * (1:2000))", "sum(seq(0, 1, by = 0.1))", "sum(seq(from = 2, to = 3, length.out = 5))",
  "sum(3:1 * 1:3)", "trunc(-1.7) + sign(-3)", "qnorm(0.9, 1, 2)", "pnorm(1, sd = 2)", "dnorm(1, 2, 3)", "plogis(1)",
  "gamma(4.5) + lgamma(3) + factorial(4)", "atan2(1, 2) + acos(0.3) + atanh(0.2)", "as.integer(2.9)", "expm1(0.1)",
  "IQR(c(1, 2, 4, 9)) + mad(c(1, 2, 4, 9)) + var(1:5)", "quantile(c(1, 2, 4, 9), 0.3)")
values <- lapply(setNames(nm = expressions), function(text) unname(as.numeric(eval(str2lang(text)))))

terms <- c("x * f %in% h", "z + x:f %in% h", "(x > 5) * z", 'x * (h == "u")', "(x > 2 & z < 0) + k", "(!b)", "x > 5",
  "ns(x, df = 3)", "splines::ns(x, 4, intercept = TRUE) - 1", "ns(x, knots = c(3, 6))", "ns(x)", "ns(pmax(x, 4), 4)",
  "ns(x, df = 3, Boundary.knots = c(2, 8))", "ns(x, knots = quantile(x, c(0.3, 0.6)), Boundary.knots = range(x))",
  "bs(x, df = 5, Boundary.knots = c(2, 8))", "bs(x, 4, degree = 1, Boundary.knots = c(3, 12))", "bs(pmax(x, 4), 6)",
  "bs(x, df = 6, knots = 5)", "cut(x, 3)", "cut(x, c(-Inf, 2.5, 5, Inf))", "cut(x, seq(0, 12, 4), right = FALSE)",
  "cut(x, quantile(x), include.lowest = TRUE)", 'cut(x, 2, labels = c("lo", "hi"))', "cut(x, 4, labels = FALSE)",
  "cut(x * 1000, 3)", "cut(x + 2000, 3)", "cut(x, 3, ordered_result = TRUE)", "cut(k, 1:4, right = FALSE, include.lowest = TRUE)",
  "scale(x)[,1] * poly(z, 2)[, 2]", "ave(x, g)", "I(x - ave(x, g, h))", "ave(x, g, FUN = median)", "ordered(k)", "ordered(s)", "x:ordered(k)", "0 + ordered(k)",
  'ordered(f, levels = c("c", "a", "b"))', "factor(k, ordered = TRUE)", 'I(ordered(f) > "a")', "factor(k, levels = 4:1)",
  'factor(k, labels = c("p", "q", "q", "r"))', 'factor(k, labels = "L")', 'factor(f, c("b", "a", "c"), c("B", "A", "C"))',
  "as.character(k * 4)", "as.numeric(f)", "as.integer(f)", "as.numeric(factor(k, levels = 0:5))", "as.logical(b)",
  "as.numeric(as.character(factor(k * 10)))", "as.numeric(cut(x, 3))", "relevel(f, 3)", "relevel(factor(k + 1), ref = 3)",
  'relevel(factor(k + 1), ref = "3")', "as.numeric(relevel(f, 2))", "interaction(f, h)", "paste(f, h)", "I(k %in% 2:3)",
  "C(f)", "C(f, contr.sum)", "C(f, sum)", "C(f, helmert) * h", "C(f, contr.poly)", "C(f, contr.sdif)", "C(f, contr.SAS)",
  "C(f, contr.treatment)", "C(f, contr.treatment, base = 2)", "C(f, base = 3)", "C(f, contr.treatment(3, base = 2))",
  "C(f, contr.sum(3))", "C(f, treatment)", "C(f, cbind(c(-1, 0, 1), c(1, -2, 1)))", "C(h, c(-0.5, 0.5))", "C(f, contr.sum):h")
summarised <- function(X) list(columns = I(colnames(X)), weighted_sums = I(unname(drop(sqrt(seq_len(nrow(X))) %*% X))))
matrices <- lapply(setNames(nm = terms), function(text) {
  X <- suppressWarnings(model.matrix(as.formula(paste("y ~", text)), d))
  pivot <- qr(X)
  summarised(X[, sort(pivot$pivot[seq_len(pivot$rank)]), drop = FALSE])
})
codings <- lapply(c(treatment = "contr.treatment", sum = "contr.sum", helmert = "contr.helmert",
                    difference = "contr.sdif", poly = "contr.poly"), function(name) {
  options(contrasts = c(name, "contr.poly"))
  summarised(model.matrix(y ~ f * h + factor(id %% 5) + x:f + I(z > 0), d))
})

source <- paste0(R.version.string, ", by formula_language.R, on tests/data/faults/spellings.csv")
answers <- list(source = source, precedence = precedence, values = values, matrices = matrices, codings = codings)
jsonlite::write_json(answers, "tests/reference/formula_language.json", auto_unbox = TRUE, digits = I(17), pretty = TRUE)
