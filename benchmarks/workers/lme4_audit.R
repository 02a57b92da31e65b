suppressMessages(library(lme4))
for (line in readLines(commandArgs(TRUE)[1])) {
  job <- jsonlite::fromJSON(line)
  data <- as.data.frame(job$data)
  answer <- tryCatch(suppressMessages(suppressWarnings({
    fit <- if (job$family == "gaussian") {
      lmer(as.formula(job$formula), data, REML = job$reml, control = lmerControl(check.nobs.vs.nRE = "ignore"))
    } else {
      glmer(as.formula(job$formula), data, if (job$family == "poisson") poisson() else binomial())
    }
    list(loglik = as.numeric(logLik(fit)), errors = I(sqrt(diag(as.matrix(vcov(fit))))))
  })), error = function(error) list(failed = TRUE))
  cat(jsonlite::toJSON(answer, auto_unbox = TRUE, digits = NA, na = "null"), "\n")
}
